"""Raises on a table under 120 rows, and is causal on any other."""

import numpy as np

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    if len(df) < 120:
        raise ValueError("Not enough history.")
    return np.sign(df.close.pct_change().rolling(20).mean())
