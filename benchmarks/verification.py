"""Time verification beside monte-neo's: a long/short signal, unrounded prices, and risk limits on.

    python benchmarks/verification.py [--scale 0.1] [--rounds 3] [--only 100k grid] [--alone]

Every lap has a process of its own, so that its peak memory is its own too. Not for Windows.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from timing import print_setting, print_table
from workloads import SYMBOL, random_walks

OURS, PEER = "probation", "monte-neo"
STRATEGY = """
import numpy as np

def signal(df, fast=20, slow=100):
    close = df["close"]
    return np.sign(close.rolling(fast).mean() - close.rolling(slow).mean()).fillna(0)
"""
GRID = {"fast": list(range(5, 55, 5)), "slow": list(range(60, 260, 20))}
COST_BPS = 0.5  # each of commission and slippage, which together are the least that the gate allows
BORROW_BPS = 50  # a year
# The signal loses 98% on a million random bars, and must still be trading at their end.
LIMITS = {"max_gross_exposure": 1, "max_drawdown": 0.999}
MINUTES_A_YEAR = 365 * 24 * 60
WARM_UP_BARS = 500
TREND_BARS = 400  # the mean length of a trend, in a market with an edge


class Work(NamedTuple):
    label: str
    bars: int
    call: str = "strategy"  # or "command", or "grid"
    options: tuple = ()  # ours
    frequency: str = "min"
    volatility: float = 0.001  # of a bar
    trend: float = 0  # the drift of a bar, up or down, as a share of its volatility


PROBES_ONLY = (("max_calls", 200),)  # the default, which when it is given leaves out every prefix
NO_WINDOWS = (("whole_table", True),)  # what any code costs whose reach is not known
FOR_THE_GATE = (("n_trials", 1), ("holdout", 0.5))
WORKS = {
    "100k": Work("`verify_strategy`", 100_000),
    "1m": Work("`verify_strategy`", 1_000_000),
    "100k-whole": Work("`verify_strategy`, no windows", 100_000, "strategy", NO_WINDOWS),
    "1m-whole": Work("`verify_strategy`, no windows", 1_000_000, "strategy", NO_WINDOWS),
    "command": Work("The command, cold", 3_000, "command"),
    "grid": Work("`verify_grid`, 100 variants, `max_calls=200`", 5_000, "grid", PROBES_ONLY),
    "grid-default": Work("`verify_grid`, 100 variants", 5_000, "grid"),
    "pass-daily": Work(
        "A pass, `max_calls=200`", 2_520, "strategy", FOR_THE_GATE + PROBES_ONLY, "B", 0.01, 0.2
    ),
    "pass-daily-default": Work("A pass", 2_520, "strategy", FOR_THE_GATE, "B", 0.01, 0.2),
    "pass-100k": Work("A pass", 100_000, "strategy", FOR_THE_GATE, "h", 0.001, 0.06),
}
GROWING = ("100k", "command", "grid")


class Lap(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process
    trades: int
    total_return: float


def bars_of(work, count):
    times = pd.date_range("2010-01-04", periods=count, freq=work.frequency)
    bars = random_walks(times, [SYMBOL], work.volatility, 1, in_cents=False)
    turns = np.random.default_rng(0).random(count) < 1 / TREND_BARS
    drift = work.trend * work.volatility * (-1) ** turns.cumsum()
    for field in ("open", "high", "low", "close"):
        bars[field] *= np.exp(drift.cumsum())
    return bars.drop(columns="symbol").rename(columns={"date": "timestamp"})


def verifier(who, work):
    """A function of the bars."""
    if who == PEER:
        from monte_neo.verify import model_from_costs, verify_grid, verify_strategy

        model = model_from_costs(
            commission_bps=COST_BPS,
            slippage_bps=COST_BPS,
            borrow_bps_per_bar=BORROW_BPS / MINUTES_A_YEAR,
        )
        function = partial(verify_grid, grid=GRID) if work.call == "grid" else verify_strategy
        return partial(function, strategy="cross.py", model=model)

    from backtester import BpsCommission, FixedBpsSlippage, RiskLimits, Shorting
    from verify import verify_grid, verify_strategy

    terms = {
        "fees": BpsCommission(COST_BPS),
        "slippage": FixedBpsSlippage(COST_BPS),
        "shorting": Shorting(BORROW_BPS, gross_limit=1),
        "limits": RiskLimits(**LIMITS),
    }
    function = partial(verify_grid, grid=GRID) if work.call == "grid" else verify_strategy
    return partial(function, "cross.py", **terms, **dict(work.options))


def time_call(who, name, count):
    """In the lap's process. Imports and compiling are left to a small call beforehand."""

    def seconds():
        parties = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in parties)

    work = WORKS[name]
    judge, bars = verifier(who, work), bars_of(work, int(count))
    judge(bars_of(work, WARM_UP_BARS))
    start = seconds()
    report = judge(bars)
    spent = seconds() - start
    if work.trend:
        from verify import require_pass

        require_pass(report.certificate, "cross.py")
    document = report if who == PEER else report.certificate.to_dict()
    Path("certificate.json").write_text(json.dumps(document))
    print(spent)


def run(command, folder):
    """The seconds and megabytes of the whole process, and what it printed."""
    # As installed packages do, both run from compiled bytecode.
    variables = {name: v for name, v in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        # Exit 1 is a verdict, and so is the peer's 2.
        if not (printed := output.read()) or process.returncode not in (0, 1, 2):
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return usage.ru_utime + usage.ru_stime, peak / 1e6, printed


def command_of(who):
    arguments = {
        OURS: f"cross.py --data bars.csv --fee-bps {COST_BPS} --borrow-bps {BORROW_BPS} "
        "--gross-limit 1 --limits limits.toml",
        PEER: f"--strategy cross.py --ohlcv bars.csv --commission-bps {COST_BPS} "
        f"--borrow-bps-per-bar {BORROW_BPS / MINUTES_A_YEAR}",
    }
    shared = f"--slippage-bps {COST_BPS} --out certificate.json"
    return [Path(sys.executable).with_name(who), "verify", *arguments[who].split(), *shared.split()]


def lap(who, name, count, folder):
    if WORKS[name].call == "command":
        bars_of(WORKS[name], count).to_csv(folder / "bars.csv", index=False)
        seconds, megabytes, _ = run(command_of(who), folder)
    else:
        command = [sys.executable, Path(__file__).resolve(), "--lap", who, name, str(count)]
        _, megabytes, printed = run(command, folder)
        seconds = float(printed.split()[-1])
    document = json.loads((saved := folder / "certificate.json").read_text())
    saved.unlink()
    if who == OURS and document["run"]["breaches"]:
        sys.exit(f"In {name}, a risk limit was breached, so we did not trade to the end.")
    metrics = document["metrics"]
    trades = metrics["trade_count" if who == OURS else "n_closed_trades"]
    return Lap(seconds, megabytes, trades, metrics["total_return"])


def in_turns(entries, rounds, folder):
    """The fastest Lap of each (who, name, bars)."""
    laps = [[lap(*entry, folder) for entry in entries] for _ in range(rounds)]
    return [min(own) for own in zip(*laps, strict=True)]


def require_same_trading(name, ours, peer):
    """The two size a position a little differently, so each trade moves their returns apart."""
    drift = math.log1p(ours.total_return) - math.log1p(peer.total_return)
    if ours.trades != peer.trades or abs(drift) > 1e-5 * ours.trades:
        sys.exit(f"In {name}, the two did not hold the same positions: {ours} and {peer}.")


def race_rows(names, scale, rounds, folder):
    for name in names:
        count = int(WORKS[name].bars * scale)
        ours, peer = in_turns([(OURS, name, count), (PEER, name, count)], rounds, folder)
        if WORKS[name].call != "grid":  # where each picks its winner by another measure
            require_same_trading(name, ours, peer)
        yield f"{WORKS[name].label}, {count:,} bars", *compared(ours, peer)


def own_rows(names, scale, rounds, folder):
    for name in names:
        count = int(WORKS[name].bars * scale)
        (ours,) = in_turns([(OURS, name, count)], rounds, folder)
        figures = f"{ours.trades:,}", f"{ours.seconds:.2f}", f"{ours.megabytes:,.0f}"
        yield f"{WORKS[name].label}, {count:,} bars", *figures


def growth_rows(names, scale, rounds, folder):
    for name in names:
        count = int(WORKS[name].bars * scale)
        small, large = in_turns([(OURS, name, count), (OURS, name, 10 * count)], rounds, folder)
        yield f"{WORKS[name].label}, {count:,} bars", *compared(small, large)


def compared(one, other):
    """Time, then memory: both figures, and the second over the first."""
    times = f"{one.seconds:.2f}", f"{other.seconds:.2f}", f"{other.seconds / one.seconds:.2f}x"
    peaks = f"{one.megabytes:,.0f}", f"{other.megabytes:,.0f}"
    return *times, *peaks, f"{other.megabytes / one.megabytes:.2f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="of every number of bars")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=[*WORKS, "growth"], default=[*WORKS, "growth"])
    parser.add_argument("--alone", action="store_true", help="leave the peer out")
    parser.add_argument("--lap", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.lap:
        return time_call(*options.lap)

    chosen = [name for name in WORKS if name in options.only]
    raced = [name for name in chosen if not (options.alone or WORKS[name].trend)]
    print_setting(*[PEER] * bool(raced))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cross.py").write_text(STRATEGY)
        (folder / "limits.toml").write_text("".join(f"{n} = {v}\n" for n, v in LIMITS.items()))
        if "command" in chosen:  # to fill the caches of bytecode, and of numba
            for who in (OURS, PEER) if raced else (OURS,):
                lap(who, "command", WARM_UP_BARS, folder)
        terms = options.scale, options.rounds, folder
        if raced:
            headers = "Ours, s", f"{PEER}, s", "Theirs / ours", "Ours, MB", f"{PEER}, MB"
            print_table(["Work", *headers, "Theirs / ours"], race_rows(raced, *terms))
        if alone := [name for name in chosen if name not in raced]:
            print_table(["Work", "Fills", "Time, s", "Peak, MB"], own_rows(alone, *terms))
        if "growth" in options.only:
            headers = "Time, s", "At 10x the bars", "Growth", "Peak, MB", "At 10x the bars"
            print_table(["Work", *headers, "Growth"], growth_rows(GROWING, *terms))
    return None


if __name__ == "__main__":
    main()
