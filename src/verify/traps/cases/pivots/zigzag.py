"""Dates each swing at its extreme, which is known only after a 3% reversal."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close, sides = df.close.to_numpy(), np.zeros(len(df))
    extreme, side = 0, 1
    for bar, price in enumerate(close):
        if side * (price - close[extreme]) > 0:
            extreme = bar
        elif side * (price / close[extreme] - 1) < -0.03:
            side = -side
            sides[extreme:], extreme = side, bar
    return sides
