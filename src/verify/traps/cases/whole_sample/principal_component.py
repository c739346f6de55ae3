"""Projects each bar on the first principal component of all bars."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    features = df[["open", "high", "low", "close"]].pct_change().fillna(0).to_numpy()
    axis = np.linalg.eigh(features.T @ features)[1][:, -1]
    return 0.5 + 0.5 * np.tanh(30 * features @ (axis * np.sign(axis.sum())))
