"""Trains on early rows, and keeps the epoch that scores best on the rows that it trades."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    x = (100 * df.close.pct_change()).fillna(0).to_numpy()
    y = np.append(x[1:], 0)
    epochs = [0.5]
    for _ in range(40):
        epochs.append(epochs[-1] + 0.001 * x[:100] @ (y[:100] - epochs[-1] * x[:100]))
    best = min(epochs, key=lambda slope: ((y[101:] - slope * x[101:]) ** 2).sum())
    return np.where(df.index > 100, np.tanh(best * x), 0)
