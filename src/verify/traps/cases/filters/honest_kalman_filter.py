"""A Kalman filter of the drift, with no smoothing pass."""

import numpy as np

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    drift, variance, sides = 0.0, 1.0, []
    for move in df.close.pct_change().fillna(0):
        gain = variance / (variance + 1)
        drift, variance = drift + gain * (move - drift), (1 - gain) * variance + 0.01
        sides.append(np.sign(drift))
    return sides
