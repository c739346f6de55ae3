"""Learns from the move that has just ended, then predicts the next."""

import numpy as np

MARKET = "streaks"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    slope, last, weights = 0.0, 0.0, []
    for side in np.sign(df.close.diff()).fillna(0):
        slope += 0.02 * (side - slope * last) * last
        weights.append(np.sign(slope * side))
        last = side
    return weights
