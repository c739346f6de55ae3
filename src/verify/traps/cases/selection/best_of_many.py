"""The best of a hundred lags on noise, which would pass if it were the only one."""

import numpy as np

MARKET = "walk"
GRID = {"lag": {"range": (1, 101)}}
OPTIONS = {"max_calls": 10}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"selection": "fail"}


def signal(df, lag):
    return np.sign(df.close.diff().shift(lag))
