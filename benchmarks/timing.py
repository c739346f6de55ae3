"""CPU time, taken in turns, and the tables that report it."""

import gc
import os
import platform
import time
import tracemalloc
import warnings
from importlib.metadata import version
from typing import Any, NamedTuple


class Timing(NamedTuple):
    seconds: float
    answer: Any


def cpu_time(work):
    """Of `work()`, over all of this process's threads."""
    gc.collect()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = time.process_time()
        answer = work()
        return Timing(time.process_time() - start, answer)


def race(*entrants, rounds=3):
    """The best Timing of each. They take turns, so that a busy spell slows all alike.

    An entrant does its untimed preparation, and returns the work to be timed.
    """
    laps = [[cpu_time(prepare()) for prepare in entrants] for _ in range(rounds)]
    return [min(own, key=lambda lap: lap.seconds) for own in zip(*laps, strict=True)]


def peak_megabytes(work):
    """The most that Python and numpy held for `work()` at one time."""
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def print_table(headers, rows):
    """As Markdown, each row as soon as it is measured."""
    print(f"\n| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_setting(*packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "pandas", *packages))
    machine = f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}. Python {platform.python_version()}, {versions}.")
