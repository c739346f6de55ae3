"""Divides by the number of symbols in the table, one of which has not listed yet."""

import numpy as np

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return np.full(len(df), 1 / df.symbol.nunique())
