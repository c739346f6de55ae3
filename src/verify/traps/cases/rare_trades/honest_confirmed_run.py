"""Debounces by waiting until a direction has lasted three bars."""

import numpy as np

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    side = np.sign(df.close.diff(20))
    age = side.groupby((side != side.shift()).cumsum()).cumcount()
    return side.where(age >= 2).ffill()
