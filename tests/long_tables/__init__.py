"""Traps on tables long enough for windows, for test_windows.py and benchmarks/long_tables.py."""

import contextlib
import functools
import inspect
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from backtester import BpsCommission, FixedBpsSlippage
from backtester.data.bar_table import PRICES
from backtester.data.synthetic import random_walk
from long_tables import cases
from verify.probing.prober import probe
from verify.subjects.loading import source_of
from verify.subjects.runner import Runner
from verify.traps.markets import MARKETS
from verify.traps.runner import staged
from verify.verification.request import Request

BARS = 20_000
CASES = [name for name, _ in inspect.getmembers(cases, inspect.isfunction) if name[0] != "_"]


@functools.cache
def five_minute_bars(seed=0):
    """The market of `cases`. Its rating changes a little, every 6,000 bars."""
    bars = random_walk(30_000, seed=3 + seed, volatility=0.002)
    times = pd.date_range("2020-01-01", periods=len(bars), freq="5min")
    return bars.assign(timestamp=times, rating=np.array([1.5, 2.5, 1.5, 0.5, 1.5]).repeat(6000))


@functools.cache
def embedded(market):
    """A trap's market, unchanged, with a clean random walk before it and another after it.

    So whatever is unusual about the market is as rare as it can be.
    """
    bars = MARKETS[market]()
    is_dated = "timestamp" not in bars
    bars = bars.reset_index() if is_dated else bars
    times = pd.DatetimeIndex(bars.timestamp.unique()).sort_values()
    clock = (times - times.normalize()).unique().sort_values().to_numpy()
    count = BARS // 2 // len(clock)
    before = pd.bdate_range(end=times[0].normalize() - pd.offsets.BDay(), periods=count)
    after = pd.bdate_range(times[-1].normalize() + pd.offsets.BDay(), periods=count)
    parts = [bars]
    for days, edge, joint in ((before, times[0], -1), (after, times[-1], 0)):
        stamps = (days.to_numpy()[:, None] + clock).ravel()
        for _, row in bars[bars.timestamp == edge].iterrows():
            parts.append(_filler(stamps, row, joint, bars.close.pct_change().abs(), len(parts)))
    order = [name for name in ("timestamp", "symbol") if name in bars]
    long = pd.concat(parts).sort_values(order, ascending=market != "newest_first")
    return long.set_index("timestamp") if is_dated else long.reset_index(drop=True)


def _filler(stamps, row, joint, moves, seed):
    """A walk whose bar at the position `joint` closes where the market's `row` does."""
    volatility = min(moves.median() / 0.675, 0.01)
    walk = random_walk(len(stamps), seed=100 + seed, volatility=volatility)
    walk[list(PRICES)] = (walk[list(PRICES)] * row.close / walk.close.iloc[joint]).round(4)
    noise = np.random.default_rng(seed).normal(size=len(walk)).round(3)
    extras = {
        "symbol": row.get("symbol"),
        "sentiment": noise,
        "earnings": np.where(walk.index % 63 == 29, noise, np.nan),
    }
    return walk.assign(timestamp=stamps, **{n: cells for n, cells in extras.items() if n in row})


@contextlib.contextmanager
def running(code, bars, params=None, **probing):
    """Give a Runner that has described the code."""
    costs = BpsCommission(1), FixedBpsSlippage(1)
    request = Request.checked(bars, *costs, {"exhaustive": False, "progress": False})
    subject = request.subject(source_of(code, params or {}))
    settings = replace(request.probing, **probing)
    with (
        warnings.catch_warnings(action="ignore"),
        Runner(subject, request.data.bar_table, settings) as runner,
    ):
        runner.describe()
        yield runner


@contextlib.contextmanager
def running_trap(trap, **probing):
    bars = embedded(trap.market)
    with staged(trap, bars) as path, running(path, bars, **probing) as runner:
        yield runner


def running_case(name, lag, seed=0, **probing):
    """The seed changes the market as well as the plan, some of whose cuts no seed moves."""
    code, bars = f"{cases.__file__}:{name}", five_minute_bars(seed)
    return running(code, bars, {"lag": lag}, seed=seed, **probing)


def findings_of(runner):
    return probe(runner, runner.real().output)
