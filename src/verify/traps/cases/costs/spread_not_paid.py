"""Pays two basis points a fill, in a market where half the spread is a hundred."""

import numpy as np

MARKET = "wide_spread"
OPTIONS = {"max_calls": 10}
VERDICT = "PASS_WITH_WARNINGS"
CHECKS = {"spread": "warn"}


def signal(df):
    middle = (df.high + df.low) / 2
    return np.sign(middle.diff(20))
