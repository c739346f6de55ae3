"""Keeps its orders small in a thin market."""

import numpy as np

MARKET = "thin"
OPTIONS = {"max_calls": 10}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass", "capacity": "pass"}


def signal(df):
    return 0.01 * np.sign(df.close.diff(20))
