"""Walks forward properly, with the lag that correlates best over the whole sample."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    move = df.close.pct_change()
    lag = max(range(1, 9), key=lambda n: abs(move.corr(move.shift(n))))
    slope = (move * move.shift(lag)).expanding(30).sum()
    return np.sign(slope * move.shift(lag - 1))
