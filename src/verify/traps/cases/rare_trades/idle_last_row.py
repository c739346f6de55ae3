"""Zeroes its own last row: harmless in a backtest, but live it would never trade."""

import numpy as np

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"last_row": "warn"}


def signal(df):
    weights = np.sign(df.close.diff(20)).fillna(0)
    weights.iloc[-1] = 0
    return weights
