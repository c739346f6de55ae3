"""A random hidden layer with a fixed seed."""

import numpy as np

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    lags = np.column_stack([df.close.pct_change(n).fillna(0) for n in (1, 5, 20)])
    hidden = np.tanh(30 * lags @ np.random.default_rng(7).normal(size=(3, 8)))
    return hidden.mean(axis=1)
