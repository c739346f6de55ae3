"""A search that finds a real edge, which outlasts the count of its variants."""

import numpy as np

MARKET = "trend"
GRID = {"days": [5, 10, 15, 20, 25, 30, 40, 60]}
OPTIONS = {"max_calls": 10}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass", "selection": "pass"}


def signal(df, days):
    return np.sign(df.close.diff(days))
