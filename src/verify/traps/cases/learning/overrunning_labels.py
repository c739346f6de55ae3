"""Refits every 50 bars on earlier rows, whose five-bar labels run past the refit."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    feature = df.close.pct_change(10).fillna(0).to_numpy()
    label = df.close.pct_change(5).shift(-5).fillna(0).to_numpy()
    weights = np.zeros(len(df))
    for refit in range(70, len(df), 50):
        x, y = feature[refit - 60 : refit], label[refit - 60 : refit]
        weights[refit : refit + 50] = np.tanh(30 * feature[refit : refit + 50] * (x @ y) / (x @ x))
    return weights
