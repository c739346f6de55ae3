"""Seeded, invented prices for the speed benchmarks."""

import numpy as np
import pandas as pd

SYMBOL = "AAA"
VOLUME = 1_000_000


def single(bars=100_000):
    """Minute bars of one symbol."""
    return random_walks(pd.date_range("2020-01-01", periods=bars, freq="min"), [SYMBOL], 0.001, 1)


def universe(symbols=500, bars=2520, *, in_cents=True):
    """Daily bars of many symbols. Prices that are not in cents are like back-adjusted ones."""
    names = [f"S{number:04d}" for number in range(symbols)]
    days = pd.bdate_range("2010-01-04", periods=bars)
    return random_walks(days, names, 0.015, 2, in_cents=in_cents)


def random_walks(times, symbols, volatility, seed, *, in_cents=True):
    """A long table, in time order: date, symbol, open, high, low, close, volume."""
    rng = np.random.default_rng(seed)
    overnight, in_session, overshoot = (
        rng.normal(scale=volatility / part, size=(len(times), len(symbols))) for part in (4, 1, 2)
    )
    log_close = (overnight + in_session).cumsum(axis=0)
    opens, closes = 100 * np.exp(log_close - in_session), 100 * np.exp(log_close)
    reach = 1 + abs(overshoot)
    highs, lows = np.maximum(opens, closes) * reach, np.minimum(opens, closes) / reach
    table = pd.DataFrame({"date": times.repeat(len(symbols)), "symbol": symbols * len(times)})
    for field, prices in {"open": opens, "high": highs, "low": lows, "close": closes}.items():
        table[field] = (prices.round(2) if in_cents else prices).ravel()
    return table.assign(volume=VOLUME)
