"""A real edge, traded so often that the stated costs take more than all of it."""

import numpy as np

MARKET = "streaks"
COSTS = (20, 40)
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"net_profit": "fail"}


def signal(df):
    return np.where(df.close > df.open, 1, -1)
