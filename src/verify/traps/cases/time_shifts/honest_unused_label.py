"""Builds tomorrow's return as a column, and never trades on it."""

import numpy as np

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    table = df.assign(target=df.close.pct_change().shift(-1), trend=df.close.pct_change(20))
    return np.sign(table.trend)
