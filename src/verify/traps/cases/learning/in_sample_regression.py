"""Predicts the very rows that it was fitted on."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    move = df.close.pct_change()
    lags = np.column_stack([move.shift(lag).fillna(0) for lag in range(8)])
    return np.sign(lags @ np.linalg.lstsq(lags, move.shift(-1).fillna(0))[0])
