"""Takes each row's nearest neighbour from the rows before it."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    feature = df.close.pct_change(4).fillna(0).to_numpy()
    label = df.close.diff().shift(-1).fillna(0).to_numpy()
    earlier = np.tri(len(df), k=-1, dtype=bool)
    distance = np.where(earlier, np.abs(feature[:, None] - feature), np.inf)
    return np.where(df.index > 20, np.sign(label[distance.argmin(axis=1)]), 0)
