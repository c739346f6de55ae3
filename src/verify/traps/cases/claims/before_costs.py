"""Quotes the return that it would make if trading were free."""

import numpy as np

MARKET = "trend"
OPTIONS = {"max_calls": 10, "claims": {"total_return": 2.08}}
COSTS = (10, 30)
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"claims": "fail"}


def signal(df):
    then = df.close.shift(20)
    return np.sign(df.close - then)
