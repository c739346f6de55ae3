"""Measure what a grid search costs on each executor, and how that grows with the grid.

    python benchmarks/sweeps.py [--rounds 3] [--only executors] [--sizes 100 1000]

The strategy, bars, costs and limits are those of the grid in verification.py. Every lap has a
process of its own, and counts the CPU time of that process and of all that it starts. Linux only.
"""

import argparse
import contextlib
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from timing import print_setting, print_table
from verification import OURS, STRATEGY, WARM_UP_BARS, WORKS, bars_of, verifier

VARIANTS, WORKERS = 1_000, 2
SIZES = [100, 1_000, 10_000]
PLACES = {
    "serial": "In series",
    "dask": "Dask",
    "processes": "`ProcessPoolExecutor`",
    "threads": "`ThreadPoolExecutor`",
    "jobs": f"`jobs={WORKERS}`",
}


def grid_of(size):
    """Distinct pairs of means. They span the same lengths at any size, and so trade as often."""
    step = 10_000 / size
    pairs = (divmod(int(number * step), 200) for number in range(size))
    return [{"fast": 5 + fast, "slow": 60 + (slow + 20 * fast) % 200} for fast, slow in pairs]


@contextlib.contextmanager
def started(place):
    """Yield the options that run a grid there."""
    if place == "dask":
        from distributed import Client

        local = {"host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=WORKERS, threads_per_worker=1, **local) as client:
            yield {"executor": client}
    elif place == "processes":
        with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as executor:
            yield {"executor": executor}
    elif place == "threads":
        with ThreadPoolExecutor(WORKERS) as executor:
            yield {"executor": executor}
    else:
        yield {"jobs": WORKERS} if place == "jobs" else {}


def cpu_seconds():
    """Of this process, which runs Dask's scheduler too, and of its workers, ended ones included."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(place, size, repeats):
    """In the lap's process: search once from a cold start, and then again on the same workers."""
    work = WORKS["grid"]
    judge, bars, grid = verifier(OURS, work), bars_of(work, work.bars), grid_of(int(size))
    judge(bars_of(work, WARM_UP_BARS), grid=grid[:2])
    times = [(cpu_seconds(), time.monotonic())]
    with started(place) as options:
        for _ in range(int(repeats)):
            certificate = judge(bars, grid=grid, progress=False, **options).certificate.id
            times.append((cpu_seconds(), time.monotonic()))
    seconds, waits = np.diff(times, axis=0).T.tolist()
    found = {"seconds": seconds, "wait": waits[-1], "megabytes": peak_megabytes()}
    print(json.dumps({**found, "id": certificate}))


def lap(folder, *terms):
    command = [sys.executable, Path(__file__).resolve(), "--lap", *map(str, terms)]
    return json.loads(
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    )


def executor_rows(rounds, folder):
    laps = [[lap(folder, place, VARIANTS, 2) for place in PLACES] for _ in range(rounds)]
    if len({each["id"] for row in laps for each in row}) > 1:
        sys.exit("The executors gave different certificates.")
    serial = min(min(row[0]["seconds"]) for row in laps)
    for label, own in zip(PLACES.values(), zip(*laps, strict=True), strict=True):
        cold, warm = map(min, zip(*(each["seconds"] for each in own), strict=True))
        costs = (f"{seconds:.2f} ({seconds / serial - 1:+.0%})" for seconds in (warm, cold))
        yield label, *costs, f"{min(each['wait'] for each in own):.1f}"


def growth_rows(sizes, rounds, folder):
    before = None
    for size in sizes:
        laps = [lap(folder, "serial", size, 1) for _ in range(rounds)]
        seconds, peak = min(x["seconds"][0] for x in laps), min(x["megabytes"] for x in laps)
        now, added = (size, seconds, peak), ["", ""]
        if before:
            variants, *more = (new - old for new, old in zip(now, before, strict=True))
            added = [f"{1000 * amount / variants:.1f}" for amount in more]
        yield f"{size:,}", f"{seconds:.2f}", f"{peak:,.0f}", *added
        before = now


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["executors", "growth"])
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="up to 10,000")
    parser.add_argument("--lap", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.lap:
        return measure(*options.lap)

    print_setting("distributed")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cross.py").write_text(STRATEGY)
        if options.only != "growth":
            headers = ["Variants run", "Warm, CPU s", "Cold, CPU s", "Warm, elapsed s"]
            print_table(headers, executor_rows(options.rounds, folder))
        if options.only != "executors":
            headers = ["Variants", "CPU, s", "Peak, MB", "Each added, ms", "Each added, kB"]
            print_table(headers, growth_rows(options.sizes, options.rounds, folder))
    return None


if __name__ == "__main__":
    main()
