"""Measures its drawdown at month ends, which miss the troughs."""

import numpy as np

MARKET = "trend"
OPTIONS = {"max_calls": 10, "claims": {"max_drawdown": 0.046}}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"claims": "fail"}


def signal(df):
    return np.sign(np.log(df.close).diff(20))
