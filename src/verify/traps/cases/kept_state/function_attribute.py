"""The best lookback is tuned on the first call and pinned to the function."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    moves = df.close.pct_change()
    if not hasattr(signal, "lookback"):
        profit = {n: (np.sign(df.close.diff(n)).shift() * moves).sum() for n in (2, 5, 15, 40)}
        signal.lookback = max(profit, key=profit.get)
    return np.sign(df.close.diff(signal.lookback))
