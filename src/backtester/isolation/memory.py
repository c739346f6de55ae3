"""How much memory a process that runs user code may take, and how much it keeps."""

import contextlib
import os

import numpy as np

LARGEST_KEPT = 31 * 2**20  # glibc stops adapting at 32 MiB


def limit_memory(megabytes: int | None) -> None:
    """By default half of the machine's, so that a blow-up is a MemoryError. Not on Windows."""
    with contextlib.suppress(ImportError, AttributeError, ValueError, OSError):
        import resource

        half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        limit = megabytes * 2**20 if megabytes else half
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def keep_freed_memory() -> None:
    """Spare each call from getting its table's pages from the system again, one fault at a time.

    glibc keeps twice the largest block that it has seen freed. This one is never written to, so
    it costs nothing, there or with another allocator.
    """
    np.empty(LARGEST_KEPT, dtype=np.uint8)


def reserve_memory(size: int) -> object:
    """Keep about `size` freed bytes more, for as long as the result is held.

    glibc gives back only the top of its heap, so a block at the top keeps the room beneath it.
    """

    def blocks() -> list[object]:
        return [np.empty(LARGEST_KEPT, dtype=np.uint8) for _ in range(size // LARGEST_KEPT)]

    keep_freed_memory()
    try:
        blocks()  # once these are freed, blocks of their size come from the heap
        return blocks()[-1:]
    except MemoryError:  # under a limit, the work itself may still fit
        return None
