"""Time verification beside monte-neo's, each at its defaults.

    python benchmarks/verification.py [--scale 0.1] [--rounds 3] [--only growth]

Every lap has a process of its own, so that its peak memory is its own too. Not for Windows.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from timing import print_setting, print_table
from workloads import single

OURS, PEER = "probation", "monte-neo"
STRATEGY = """
def signal(df, fast=20, slow=100):
    close = df["close"]
    return (close.rolling(fast).mean() > close.rolling(slow).mean()).astype(int)
"""
GRID = {"fast": list(range(5, 55, 5)), "slow": list(range(60, 260, 20))}
COST_BPS = 5  # each of commission and slippage, for which we have no default
WARM_UP_BARS = 500
LABELS = {
    "strategy": "`verify_strategy`",
    "command": "The command, cold",
    "grid": "`verify_grid`, 100 variants",
}
RACES = [("strategy", 100_000), ("strategy", 1_000_000), ("command", 3_000), ("grid", 5_000)]
GROWTH = [("strategy", 100_000), ("command", 3_000), ("grid", 5_000)]


class Lap(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process


def bars_of(count):
    return single(count).drop(columns="symbol").rename(columns={"date": "timestamp"})


def verifier(who, work):
    """A function of the bars."""
    if who == PEER:
        from monte_neo.verify import verify_grid, verify_strategy

        function = partial(verify_grid, grid=GRID) if work == "grid" else verify_strategy
        return partial(function, strategy="cross.py")

    from backtester import BpsCommission, FixedBpsSlippage
    from verify import verify_grid, verify_strategy

    costs = {"fees": BpsCommission(COST_BPS), "slippage": FixedBpsSlippage(COST_BPS)}
    function = partial(verify_grid, grid=GRID) if work == "grid" else verify_strategy
    return partial(function, "cross.py", **costs)


def time_call(who, work, count):
    """In the lap's process. Imports and compiling are left to a small call beforehand."""

    def seconds():
        parties = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in parties)

    judge, bars = verifier(who, work), bars_of(int(count))
    judge(bars_of(WARM_UP_BARS))
    start = seconds()
    judge(bars)
    print(seconds() - start)


def run(command, folder):
    """The whole process, and what it printed. Exit 1 is a verdict, and so is the peer's 2."""
    # As installed packages do, both run from compiled bytecode.
    variables = {name: v for name, v in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if not (printed := output.read()) or process.returncode not in (0, 1, 2):
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Lap(usage.ru_utime + usage.ru_stime, peak / 1e6), printed


def lap(who, work, count, folder):
    if work != "command":
        script = Path(__file__).resolve()
        whole, printed = run([sys.executable, script, "--lap", who, work, str(count)], folder)
        return whole._replace(seconds=float(printed.split()[-1]))
    bars_of(count).to_csv(folder / "bars.csv", index=False)
    arguments = {
        OURS: f"cross.py --data bars.csv --fee-bps {COST_BPS} --slippage-bps {COST_BPS}",
        PEER: "--strategy cross.py --ohlcv bars.csv",
    }
    return run([Path(sys.executable).with_name(who), "verify", *arguments[who].split()], folder)[0]


def in_turns(entries, rounds, folder):
    """The fastest Lap of each (who, work, bars)."""
    laps = [[lap(*entry, folder) for entry in entries] for _ in range(rounds)]
    return [min(own) for own in zip(*laps, strict=True)]


def race_rows(scale, rounds, folder):
    for work, bars in RACES:
        count = int(bars * scale)
        ours, peer = in_turns([(OURS, work, count), (PEER, work, count)], rounds, folder)
        yield f"{LABELS[work]}, {count:,} bars", *compared(ours, peer)


def growth_rows(scale, rounds, folder):
    for work, bars in GROWTH:
        count = int(bars * scale)
        small, large = in_turns([(OURS, work, count), (OURS, work, 10 * count)], rounds, folder)
        yield f"{LABELS[work]}, {count:,} bars", *compared(small, large)


def compared(one, other):
    """Time, then memory: both figures, and the second over the first."""
    times = f"{one.seconds:.2f}", f"{other.seconds:.2f}", f"{other.seconds / one.seconds:.2f}x"
    peaks = f"{one.megabytes:,.0f}", f"{other.megabytes:,.0f}"
    return *times, *peaks, f"{other.megabytes / one.megabytes:.2f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="of every number of bars")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["race", "growth"])
    parser.add_argument("--lap", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.lap:
        return time_call(*options.lap)

    print_setting(PEER)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cross.py").write_text(STRATEGY)
        for who in (OURS, PEER):  # to fill the caches of bytecode, and of numba
            lap(who, "command", WARM_UP_BARS, folder)
        terms = options.scale, options.rounds, folder
        if options.only != "growth":
            headers = "Ours, s", f"{PEER}, s", "Theirs / ours", "Ours, MB", f"{PEER}, MB"
            print_table(["Work", *headers, "Theirs / ours"], race_rows(*terms))
        if options.only != "race":
            headers = "Time, s", "At 10x the bars", "Growth", "Peak, MB", "At 10x the bars"
            print_table(["Work", *headers, "Growth"], growth_rows(*terms))
    return None


if __name__ == "__main__":
    main()
