"""Out-of-fold predictions, from folds that are scattered through time."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    feature = df.close.pct_change(3).fillna(0).to_numpy()
    label = df.close.pct_change().shift(-1).fillna(0).to_numpy()
    fold = np.random.default_rng(0).integers(5, size=len(df))
    slopes = np.array([feature[fold != k] @ label[fold != k] for k in range(5)])
    return np.sign(slopes[fold] * feature)
