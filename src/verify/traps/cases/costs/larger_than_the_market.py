"""Its orders are most of what trades in a day."""

import numpy as np

MARKET = "thin"
OPTIONS = {"max_calls": 10}
VERDICT = "PASS_WITH_WARNINGS"
CHECKS = {"capacity": "warn"}


def signal(df):
    return np.sign(df.close - df.close.shift(20))
