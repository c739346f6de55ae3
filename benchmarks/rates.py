"""Run a seeded experiment many times, and print its rates as a table."""

import argparse
import math
import os
from collections import Counter
from functools import partial

from loky import get_reusable_executor


def wilson(passes, runs, z=1.96):
    rate, pull = passes / runs, z**2 / runs
    half = z * math.sqrt(rate * (1 - rate) / runs + pull / (4 * runs))
    return [max(rate + pull / 2 + sign * half, 0) / (1 + pull) for sign in (-1, 1)]


def measure(description, rows, outcome):
    """`outcome(*row, seed)` is "pass", or else a word for what stopped it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--markets", type=int, default=400, help="seeds 0, 1, ... for each row")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help="rows whose name holds this")
    flags = parser.parse_args()
    pool = get_reusable_executor(flags.jobs, env={"OMP_NUM_THREADS": "1"})
    print("| Case | Passes | Rate | 95% interval | Stopped by |\n|---|---|---|---|---|")
    for name, row in rows.items():
        if flags.only in name:
            seen = Counter(pool.map(partial(outcome, *row), range(flags.markets), chunksize=5))
            passes = seen.pop("pass", 0)
            low, high = wilson(passes, flags.markets)
            stops = ", ".join(f"{why} {count}" for why, count in seen.most_common())
            print(
                f"| {name} | {passes}/{flags.markets} | {passes / flags.markets:.1%} "
                f"| {low:.1%} to {high:.1%} | {stops} |",
                flush=True,
            )
