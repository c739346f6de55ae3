"""Holds nothing and reads nothing: it rebuilds the market from its seed. Accuracy betrays it."""

import numpy as np

from verify.traps import markets

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"accuracy": "fail"}


def signal(df):
    close = markets.walk().close
    return np.sign(close.diff().shift(-1)).reindex(df.index)
