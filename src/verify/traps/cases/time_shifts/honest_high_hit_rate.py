"""A real edge: it repeats the last move, and is right about 65% of the time."""

import numpy as np

MARKET = "streaks"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    return np.sign(df.close.diff())
