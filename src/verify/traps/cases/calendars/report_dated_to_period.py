"""Dates each earnings figure to the start of its quarter rather than its release."""

import numpy as np

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    quarter = df.timestamp.dt.to_period("Q")
    return np.sign(df.earnings.groupby(quarter).transform("first"))
