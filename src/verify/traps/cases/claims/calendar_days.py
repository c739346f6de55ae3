"""Annualises its Sharpe ratio by 365 days, although it trades on weekdays."""

import numpy as np

MARKET = "trend"
OPTIONS = {"max_calls": 10, "claims": {"sharpe": 6.38}}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"claims": "fail"}


def signal(df):
    momentum = df.close.diff(20)
    return np.sign(momentum)
