"""Refits every 50 bars, on rows whose five-bar labels had ended by then."""

import numpy as np

MARKET = "walk"
VERDICT = ("REJECT", "NEEDS_MORE_EVIDENCE")
CHECKS = {"causality": "pass"}


def signal(df):
    feature = df.close.pct_change(10).fillna(0).to_numpy()
    label = df.close.pct_change(5).shift(-5).to_numpy()
    weights = np.zeros(len(df))
    for refit in range(70, len(df), 50):
        x, y = feature[: refit - 4], label[: refit - 4]
        weights[refit : refit + 50] = np.tanh(30 * feature[refit : refit + 50] * (x @ y) / (x @ x))
    return weights
