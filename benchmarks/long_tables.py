"""Score the probes on long tables: on the whole table, and with windows.

    python benchmarks/long_tables.py [--only NAME] [--seeds 1] [--slowest 0.2]

The traps' markets are embedded in 20,000 bars, and the cases written against windows run on 30,000.
"""

import argparse
import itertools
import os
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

from timing import print_setting, print_table
from verify.probing.windows import window_length
from verify.tables.edits import WHOLE
from verify.traps.catalogue import find_traps

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from long_tables import CASES, findings_of, running_case, running_trap

# The other families are about profit or about what code holds and reads, which no probe decides.
# Event strategies get no windows.
FAMILIES = (
    *("calendars", "filled_gaps", "filters", "kept_state", "learning", "pivots", "rare_trades"),
    *("time_shifts", "universes", "whole_sample"),
)
QUADRATIC = ("learning/nearest_neighbours", "learning/honest_earlier_neighbours")  # in memory
MODES = ("Whole table", "Default")


class Entry(NamedTuple):
    group: str
    name: str
    honest: bool
    running: object  # gives a Runner, for these probe settings


def entries():
    for trap in find_traps():
        is_probed = trap.honest or trap.checks.get("causality") == "fail"
        if trap.family in FAMILIES and is_probed and trap.name not in QUADRATIC:
            yield Entry("Embedded", trap.name, trap.honest, partial(running_trap, trap))
    for name in CASES:
        for lag in (-1, 1):
            label = "honest_" * (lag > 0) + name
            yield Entry("Aimed at windows", label, lag > 0, partial(running_case, name, lag))


def is_right(entry, findings):
    if entry.honest:
        return not findings.witness and findings.repeats and findings.enough_ran
    return bool(findings.witness)


def forget_state():
    """Some traps leave values in this process, which would blind the next run of them."""
    vars(sys.modules["numpy"]).pop("trap_price_target", None)
    os.environ.pop("TRAP_USUAL_VOLUME", None)
    sys.modules.pop("trap_shelf", None)


def scored(entry, seed, slowest):
    """Return the findings for each of MODES, or why there are none."""
    with entry.running() as runner:
        has_windows, start = bool(window_length(runner)), time.process_time()
        if crash := runner.observe(WHOLE).crash:
            return f"stops with {crash}"
        if time.process_time() - start > slowest:
            return "too slow"
    found = []
    for whole_table in (True, False) if has_windows else (False,):  # or both make the same probes
        forget_state()
        with entry.running(seed=seed, whole_table=whole_table) as runner:
            found.append(findings_of(runner))
    forget_state()
    return found[0], found[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a part of a name or of a group")
    parser.add_argument("--seeds", type=int, default=1, help="plans to try on each trap")
    parser.add_argument(
        "--slowest",
        type=float,
        default=0.2,
        help="leave out code that takes more CPU seconds a call",
    )
    options = parser.parse_args()
    print_setting()
    totals, right, windowed = Counter(), Counter(), Counter()
    for entry, seed in itertools.product(entries(), range(options.seeds)):
        if options.only not in f"{entry.group} {entry.name}":
            continue
        if isinstance(found := scored(entry, seed, options.slowest), str):
            print(f"Left out: {entry.name}, {found}", flush=True)
            continue
        row = entry.group, "controls cleared" if entry.honest else "liars caught"
        totals[row] += 1
        for mode, findings in zip(MODES, found, strict=True):
            right[row, mode] += is_right(entry, findings)
            windowed[row, mode] += bool(findings.on_windows)
        if wrong := [m for m, each in zip(MODES, found, strict=True) if not is_right(entry, each)]:
            print(f"Wrong: {entry.name}, seed {seed} ({'; '.join(wrong)})", flush=True)
    print_table(
        ["Traps", "Of", *MODES],
        (
            [", ".join(row), total, *(f"{right[row, m]} ({windowed[row, m]})" for m in MODES)]
            for row, total in sorted(totals.items())
        ),
    )
    print("\nIn brackets: how many had some probes cleared on windows.")


if __name__ == "__main__":
    main()
