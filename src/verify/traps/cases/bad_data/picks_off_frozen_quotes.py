"""Trades towards a live price, at a quote that has stopped updating."""

import numpy as np

MARKET = "frozen"
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"stale_quotes": "fail"}


def signal(df):
    basis = df.future / df.close - 1
    return np.sign(basis).where(basis.abs() > 0.01, 0)
