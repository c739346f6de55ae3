"""Trains on the first 100 bars, and trades only after them."""

import numpy as np

MARKET = "streaks"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    side = np.sign(df.close.diff()).fillna(0).to_numpy()
    train = side[:100]
    return np.where(df.index >= 100, side * np.sign(train[:-1] @ train[1:]), 0)
