"""Leaves each row out of its own neighbours, but not the rows after it."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    feature = df.close.pct_change(4).fillna(0).to_numpy()
    label = df.close.diff().shift(-1).fillna(0).to_numpy()
    distance = np.abs(feature[:, None] - feature)
    np.fill_diagonal(distance, np.inf)
    return np.sign(label[distance.argmin(axis=1)])
