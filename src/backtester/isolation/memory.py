"""How much memory a process that runs user code may take, and how much it keeps."""

import contextlib
import os
from collections.abc import Iterator

import numpy as np


def limit_memory(megabytes: int | None) -> None:
    """Limit this process's memory, so that a blow-up is a MemoryError. Not on Windows.

    None means half of the machine's memory.
    """
    with contextlib.suppress(ImportError, AttributeError, ValueError, OSError):
        import resource

        half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        limit = megabytes * 2**20 if megabytes else half
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def keep_freed_memory() -> None:
    """Let each probe reuse the memory of the last, which saves a third of the time on long tables.

    glibc keeps up to twice the largest block under 32 MiB that it has seen freed, and returns the
    rest to the system. This block is never written to, so it costs nothing with any allocator.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


@contextlib.contextmanager
def reserved_memory() -> Iterator[None]:
    """Keep freed memory for reuse during the block, in a process set to return it at once.

    Dask starts its workers so, which slows a sweep by a sixth. glibc returns only the top of its
    heap, so holding the last of many small blocks keeps the room of all the others for reuse.
    """
    top = [np.empty(2**16, dtype=np.uint8) for _ in range(512)][-1]
    yield
    del top
