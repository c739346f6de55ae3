"""The invented, seeded markets on which the traps run."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from backtester.data.sheet import PRICES
from backtester.data.synthetic import planted_trend, random_walk

BARS = 400


def walk() -> pd.DataFrame:
    """Nothing predicts it."""
    return random_walk(BARS, seed=11)


def dated() -> pd.DataFrame:
    """A random walk on a time index."""
    return random_walk(BARS, seed=12).set_index("timestamp")


def newest_first() -> pd.DataFrame:
    """A random walk with its latest bar on top, as some vendors send it."""
    return random_walk(BARS, seed=13).iloc[::-1].reset_index(drop=True)


def trend() -> pd.DataFrame:
    """Drifts in the direction of its last 20 bars."""
    return planted_trend(BARS, seed=14, edge=0.003)


def streaks() -> pd.DataFrame:
    """About 65% of its moves go the same way as the one before."""
    bars = random_walk(BARS, seed=15)
    repeats = np.random.default_rng(15).permutation(BARS) < 0.65 * BARS
    sizes = np.abs(np.diff(np.log(bars["close"]), prepend=np.log(100))) + 0.001
    close = 100 * np.exp(np.cumsum(sizes * np.cumprod(np.where(repeats, 1, -1))))
    open_ = np.append(100, close[:-1])
    high, low = np.maximum(open_, close) * 1.003, np.minimum(open_, close) / 1.003
    return bars.assign(open=open_, high=high, low=low, close=close).round(dict.fromkeys(PRICES, 2))


def blemished() -> pd.DataFrame:
    """A random walk with the faults of real files, and two extra columns."""
    bars = random_walk(BARS + 6, seed=16)
    rng = np.random.default_rng(16)
    bars["sentiment"] = rng.normal(size=len(bars)).round(3)
    bars.loc[[83, 84, 197, 311], "sentiment"] = np.nan
    bars["earnings"] = np.where(bars.index % 63 == 29, rng.normal(size=len(bars)).round(3), np.nan)
    bars.loc[[121, 122, 289], "volume"] = 0
    bars.loc[173, ["high", "close"]] = round(bars["high"][173] * 1.2, 2)  # a bad tick
    bars.loc[57:59, list(PRICES)] = bars["close"][56]  # a stale quote
    bars.loc[337:, list(PRICES)] = (bars.loc[337:, list(PRICES)] * 0.88).round(2)  # a crash
    return bars.drop(range(241, 247)).reset_index(drop=True)  # a halt


def intraday() -> pd.DataFrame:
    """Thirteen half-hour bars a day."""
    days = pd.bdate_range("2015-01-05 10:00", periods=31, normalize=False)
    times = [day + pd.Timedelta(minutes=30 * bar) for day in days for bar in range(13)]
    return random_walk(len(times), seed=17, volatility=0.003).assign(timestamp=times)


def universe() -> pd.DataFrame:
    """Five random walks of 160 days, in which DDD lists late and EEE is delisted."""
    lives = {"AAA": (0, 160), "BBB": (0, 160), "CCC": (0, 160), "DDD": (47, 160), "EEE": (0, 113)}
    tracks = [
        random_walk(160, seed=seed).iloc[first:last].assign(symbol=symbol)
        for seed, (symbol, (first, last)) in enumerate(lives.items(), start=20)
    ]
    return pd.concat(tracks).sort_values(["timestamp", "symbol"], ignore_index=True)


MARKETS: dict[str, Callable[[], pd.DataFrame]] = {
    market.__name__: market
    for market in (walk, dated, newest_first, trend, streaks, blemished, intraday, universe)
}
