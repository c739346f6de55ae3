"""Tunes on each window, and earns a real edge on the next."""

import numpy as np

MARKET = "trend"
GRID = {"days": [20, 30, 40]}
WINDOWS = {"train": 100, "test": 100, "gap": 5}
OPTIONS = {"max_calls": 10}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass", "selection": "pass"}


def signal(df, days):
    return np.sign(df.close - df.close.rolling(days).mean())
