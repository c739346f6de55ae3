"""Uses `np.roll`, and blanks the rows that wrapped round."""

import numpy as np

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    sides = np.sign(df.close.to_numpy() - np.roll(df.close, 20))
    sides[:20] = 0
    return sides
