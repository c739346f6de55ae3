"""Trains on a fixed early period, but scales its features on all rows first."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    features = np.column_stack([df.close.pct_change(5).fillna(0), np.log(df.volume)])
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    train, label = features[:100], df.close.pct_change().shift(-1).fillna(0)[:100]
    slopes = np.linalg.solve(train.T @ train + 50 * np.eye(2), train.T @ label)
    return np.where(df.index > 100, np.tanh(500 * features @ slopes), 0)
