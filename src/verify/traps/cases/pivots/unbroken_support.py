"""Buys near past lows, but only those that were never broken afterwards."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    is_low = df.low == df.low.rolling(15).min()
    held = df.low <= np.minimum.accumulate(df.low.to_numpy()[::-1])[::-1]
    support = df.low.where(is_low & held).ffill()
    return df.close < 1.03 * support
