"""Trades the residual of one straight line through the whole history."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    line = np.polyval(np.polyfit(df.index, df.close, 1), df.index)
    return np.sign(line - df.close)
