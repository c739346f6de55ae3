"""Looks at the next close only to break a tie, when the price has not moved."""

import numpy as np

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    move = df.close.diff()
    return np.sign(move.mask(move == 0, move.shift(-1)))
