"""Holds a real trend across holidays of more than a week."""

import numpy as np

MARKET = "holidays"
OPTIONS = {"max_calls": 10}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass", "gaps": "pass"}


def signal(df):
    return np.sign(np.log(df.close).diff().rolling(20).sum())
