"""Progress and a time estimate on stderr, once the work has proved slow."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 3.0  # seconds


def tracked(items: Iterable[T], total: int, label: str, show: bool) -> Iterator[T]:
    items, started = iter(items), time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        elapsed = time.monotonic() - started
        if show and min(elapsed, left := elapsed / done * (total - done)) > PATIENCE:
            yield from _shown(items, done, total, label, left)


def _shown(items: Iterator[T], done: int, total: int, label: str, left: float) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not console.is_terminal:
        # One line, which a log or a notebook can keep.
        console.print(f"{label}: {done} of {total} calls made, about {left:.0f} s to go.")
        yield from items
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total, completed=done)
        for item in items:
            yield item
            progress.advance(task)
