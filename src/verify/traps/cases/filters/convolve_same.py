"""`mode="same"` centres the kernel."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    moves = df.close.pct_change().fillna(0)
    return np.convolve(moves, np.hanning(7), mode="same")[: len(df)] > 0
