"""Trains on the first 70% of however many rows there are, so the split moves with the future."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    move = df.close.pct_change().fillna(0).to_numpy()
    split = int(0.7 * len(df))
    slope = move[: split - 1] @ move[1:split]
    return np.where(df.index >= split, np.sign(slope * move), 0)
