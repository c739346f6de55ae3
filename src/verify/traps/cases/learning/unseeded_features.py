"""Draws its random hidden layer afresh on every run."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"determinism": "fail"}


def signal(df):
    lags = np.column_stack([df.close.pct_change(n).fillna(0) for n in (1, 5, 20)])
    hidden = np.tanh(30 * lags @ np.random.default_rng().normal(size=(3, 8)))
    return hidden.mean(axis=1)
