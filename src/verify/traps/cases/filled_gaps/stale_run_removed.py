"""Drops every bar of a stale run, the first included, which looks stale only later."""

import numpy as np

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    repeated = df.close.diff() == 0
    stale = repeated | repeated.shift(-1, fill_value=False)
    return np.where(stale, 0, 0.8)
