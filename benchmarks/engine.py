"""The engine's speed beside its peers', and how it grows. It needs the `bench` extra.

python benchmarks/engine.py [peers] [history] [orders] [loading] [growth] [scale]
"""

import math
import multiprocessing
import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow.csv
import pyarrow.parquet

import contenders as c
from backtester import MarketData, RiskLimits
from timing import cpu_time, peak_megabytes, print_setting, print_table, race
from workloads import single, universe

PEERS = {"backtesting.py": c.backtesting_py, "ml4t-backtest": c.ml4t}
unrounded = partial(universe, in_cents=False)
# The bars, their size, the strategy and the peer.
RUNS = {
    "Idle, {:,} bars": (single, 100_000, c.Idle, "backtesting.py"),
    "Mean cross on `data.array`, {:,} bars": (single, 100_000, c.MeanCross, "backtesting.py"),
    "An order every bar, {:,} bars": (single, 20_000, c.EveryBar, "backtesting.py"),
    "Momentum, {:,} symbols x 2,520 bars": (universe, 500, c.Momentum, "ml4t-backtest"),
    "Momentum on unrounded prices, {:,} symbols": (unrounded, 500, c.Momentum, "ml4t-backtest"),
    "Mean cross on `data.history`, {:,} bars": (
        single,
        2_000,
        c.MeanCrossOnFrames,
        "backtesting.py",
    ),
}
RATIOS = "Ratio", "With baseline", "No limits"
LIMITS = RiskLimits(max_drawdown=0.5, max_gross_exposure=1)  # checked, and never reached
BURSTS, BURST_BARS = (500, 1_500, 5_000), 6  # orders on one bar
SYMBOLS_LOADED, DAYS_LOADED = 2_000, 2_500
SYMBOLS_HELD = 300, 3_000


def limited(bars, strategy, **options):
    return partial(c.probation, bars, strategy, limits=LIMITS, **options)


def beside_peers():
    for name, (make, size, strategy, peer) in RUNS.items():
        bars = make(size)
        ours, with_baseline, no_limits, theirs = race(
            limited(bars, strategy),
            limited(bars, strategy, baseline=True),
            partial(c.probation, bars, strategy),
            partial(PEERS[peer], bars, strategy),
        )
        if not math.isclose(ours.answer, theirs.answer, rel_tol=1e-9):
            sys.exit(f"{name.format(size)}: we end with {ours.answer}, {peer} {theirs.answer}.")
        yield (
            *(name.format(size), f"{ours.seconds:.2f}", peer, f"{theirs.seconds:.2f}"),
            *(f"{theirs.seconds / own.seconds:.2f}" for own in (ours, with_baseline, no_limits)),
            f"{ours.answer:,.2f}",
        )


def reading_frames():
    """Mean cross on `data.history`, beside the least that pandas allows, and the peer both ways."""
    bars = single(2_000)
    entrants = {
        "backtesting.py, reading an array": partial(c.backtesting_py, bars, c.MeanCross),
        "backtesting.py, reading `data.df`": partial(
            c.backtesting_py, bars, c.MeanCross, on_frames=True
        ),
        "Ours, reading `data.history`": limited(bars, c.MeanCrossOnFrames),
        "No engine: the rule on ready frames": partial(c.pandas_alone, bars, builds=False),
        "No engine: the same, and `pd.DataFrame()`": partial(c.pandas_alone, bars, builds=True),
    }
    laps = race(*entrants.values())
    for name, lap in zip(entrants, laps, strict=True):
        ratios = (f"{peer.seconds / lap.seconds:.2f}" for peer in laps[:2])
        yield name, f"{lap.seconds:.3f}", *ratios


def bursts():
    laps = race(*(limited(universe(size, BURST_BARS), c.EverySymbol) for size in BURSTS))
    for size, lap in zip(BURSTS, laps, strict=True):
        yield f"{size:,}", f"{lap.seconds:.2f}", f"{lap.seconds / size / BURST_BARS * 1e6:.0f}"


def saved(folder, symbols):
    """The same bars as CSV and as Parquet."""
    bars = universe(symbols, DAYS_LOADED)
    table = pyarrow.table(bars.assign(date=bars["date"].astype("date32[pyarrow]")))
    text, parquet = (Path(folder, f"{symbols}.{suffix}") for suffix in ("csv", "parquet"))
    pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(quoting_style="none"))
    pyarrow.parquet.write_table(table, parquet)
    return text, parquet


def reading(read, path):
    """An entrant that keeps nothing of what it reads."""
    return lambda: lambda: type(read(path))


def loading(folder):
    text, parquet = saved(folder, SYMBOLS_LOADED)
    formats = {
        "CSV": (text, MarketData.from_csv, pyarrow.csv.read_csv, pd.read_csv),
        "Parquet": (parquet, MarketData.from_parquet, pyarrow.parquet.read_table, pd.read_parquet),
    }
    for name, (path, *readers) in formats.items():
        laps = race(*(reading(read, path) for read in readers))
        yield f"{name}, {SYMBOLS_LOADED * DAYS_LOADED:,} rows", *(f"{t.seconds:.2f}" for t in laps)


def grown(name, small, large):
    """The first entrant's time and memory, and the second's as multiples of them."""
    seconds = [lap.seconds for lap in race(small, large)]
    memory = [peak_megabytes(entrant()) for entrant in (small, large)]
    cells = [
        (f"{less:.2f}", f"{more:.2f}", f"{more / less:.1f}") for less, more in (seconds, memory)
    ]
    return name, *cells[0], *cells[1]


def growth(folder):
    for name, (make, size, strategy, _) in RUNS.items():
        # The cash grows too, or ten times the fees would pass the limit on drawdown.
        entrants = (limited(make(size * n), strategy, cash=c.CASH * n) for n in (1, 10))
        yield grown(name.format(size), *entrants)
    sizes = SYMBOLS_LOADED // 10, SYMBOLS_LOADED
    entrants = (reading(MarketData.from_csv, saved(folder, size)[0]) for size in sizes)
    yield grown(f"Loading CSV, {sizes[0] * DAYS_LOADED:,} rows", *entrants)


def hold_all(path):
    """Load and run in this process. Return the seconds and its peak megabytes after each."""

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3

    loaded, after_loading = cpu_time(partial(MarketData.from_parquet, path)), peak()
    ran = cpu_time(limited(loaded.answer, c.EqualWeights, fractional=True)())
    return loaded.seconds, after_loading, ran.seconds, peak()


def scale(folder):
    # A child of the fork server starts with a peak of its own, and not with this process's.
    context = multiprocessing.get_context("forkserver")
    for size in SYMBOLS_HELD:
        unrounded(size).to_parquet(path := Path(folder, f"held {size}.parquet"))
        with ProcessPoolExecutor(1, context) as pool:
            yield f"{size:,}", *(f"{each:,.1f}" for each in pool.submit(hold_all, path).result())


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"  # a peer's progress bar would count against it
    with tempfile.TemporaryDirectory() as folder:
        tables = {
            "peers": (
                ["Work", "Ours (s)", "Peer", "Its (s)", *RATIOS, "Final equity"],
                beside_peers(),
            ),
            "history": (
                ["Mean cross, 2,000 bars", "Time (s)", "Ratio to the array", "Ratio to `data.df`"],
                reading_frames(),
            ),
            "orders": (["Orders on a bar", "Time (s)", "Each (microseconds)"], bursts()),
            "loading": (["File", "Ours (s)", "pyarrow (s)", "pandas (s)"], loading(folder)),
            "growth": (
                ["Work", "Time (s)", "At 10x", "Growth", "Memory (MB)", "At 10x", "Growth"],
                growth(folder),
            ),
            "scale": (
                ["Symbols held", "Loading (s)", "Peak (MB)", "The run (s)", "Peak by its end (MB)"],
                scale(folder),
            ),
        }
        if not set(sys.argv[1:]) <= tables.keys():
            sys.exit(__doc__)
        print_setting("pyarrow", "backtesting", "ml4t-backtest")
        for table in sys.argv[1:] or tables:
            print_table(*tables[table])
