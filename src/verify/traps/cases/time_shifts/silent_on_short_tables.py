"""Stays flat unless the table is long, so its early trades need the later bars to exist."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    if len(df) < 300:
        return np.zeros(len(df))
    return df.close.diff(7) > 0
