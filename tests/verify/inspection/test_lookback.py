import contextlib
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from backtester import MarketData
from backtester.data.synthetic import random_walk
from verify.inspection.lookback import bars_reached

BARS = random_walk(400).assign(size=1.5, earnings=[1.0, *[np.nan] * 399])
TABLE = MarketData(BARS, keep_headers=True).bar_table
SETTINGS = SimpleNamespace(days={"slow": "2.5"}, bars_a_day=24)


def cross(df, fast=20, slow=100):
    close = df["close"]
    return np.sign(close.rolling(fast).mean() - close.rolling(slow).mean()).fillna(0)


def with_columns(df):
    df = df[["timestamp", "close"]].copy()
    df["z"] = (df.close - df.close.shift(3)) / df.close.diff().rolling(30, min_periods=5).std()
    df = df.assign(weight=0.0)
    df.loc[(df.z > 1) & ~(df.timestamp.dt.day_of_week == 4), "weight"] = 1
    return np.where(df.z.abs() > 3, 0, -df["weight"].values)


def hidden(df):
    bars = int(float(SETTINGS.days["slow"]) * SETTINGS.bars_a_day)
    return df.volume.shift(-bars) > df.volume


KNOWN = [
    (cross, 20 + 100),
    (with_columns, 3 + 1 + 30),
    (hidden, 60),
    (lambda df: df.earnings.fillna(0).shift(2) * df["size"], 2),
    (lambda df: sum(df.close.pct_change(n) for n in (5, 10)), 5 + 10),
    (lambda df: df.close / df.close.ewm(span=9).mean() - 1, 28 * 5),  # a lifetime of (9 + 1) / 2
    (lambda df: df.close.rolling(9, center=True).max() > df.high, 9),
]


@pytest.mark.parametrize(("signal", "bars"), KNOWN)
def test_lookbacks_add_up_and_no_bar_beyond_them_moves_a_weight(signal, bars):
    assert bars_reached(signal, TABLE) == bars
    whole, part = (np.asarray(signal(df)) for df in (BARS, BARS[200 - bars : 201 + bars]))
    assert float(part[bars]) == pytest.approx(float(whole[200]))


def catches(df):
    with contextlib.suppress(Exception):
        return df.close.cummax() > df.close
    return df.close > 0


UNKNOWN = [
    catches,
    lambda df: df.close > df.close.expanding().mean(),
    lambda df: df.close > df.close.mean(),
    lambda df: df.close > len(df),
    lambda df: df.close > df.size,  # pandas gives its own attribute, and not the column
    lambda df: df.close * (df.index > 300),
    lambda df: df.close > df.close.iloc[0],
    lambda df: df.close > df.close.values[::-1],
    lambda df: df.close > df.close[df.volume > 0].shift(),
    lambda df: df.close > np.linspace(0, 200, 400),
    lambda df: df.close > np.maximum.accumulate(df.close),
    lambda df: df.close > np.roll(df.close, 3),
    lambda df: df.close > lfilter([0.001], [1, -0.999], df.close),
    lambda df: df.close > df.close.rolling("30D").mean(),
    lambda df: df.close > df.close.rolling(5, step=2).mean(),
    lambda df: df.close > df.close.rolling(5).apply(max),
    lambda df: df.close > df.close.shift(1, freq="30D"),
    lambda df: df.close > df.close.where(df.volume > 1e6).ewm(span=3).mean(),
    lambda df: df.close > df.earnings.ewm(span=3).mean(),
    lambda df: df.close > df.earnings.fillna(method="ffill"),
    lambda df: df.close.cummax() if isinstance(df, pd.DataFrame) else df.close,
    lambda df: (df.close > 101, df.close < 99),
    lambda df: df.assign(entries=df.close > 101, exits=df.close < 99),
]


@pytest.mark.parametrize("signal", UNKNOWN)
def test_any_other_use_of_the_table_leaves_the_reach_unknown(signal):
    assert bars_reached(signal, TABLE) is None


def test_rows_out_of_time_order_leave_it_unknown():
    by_symbol = pd.concat([BARS.assign(symbol=name) for name in "AB"], ignore_index=True)
    assert bars_reached(cross, MarketData(by_symbol, keep_headers=True).bar_table) is None
