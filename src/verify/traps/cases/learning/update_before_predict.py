"""An online learner that takes each row's label before it predicts that row."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    move = (100 * df.close.pct_change()).fillna(0).tolist()
    slope, weights = 0.0, []
    for x, y in zip(move, [*move[1:], None], strict=True):
        if y is not None:
            slope += 0.01 * (y - slope * x) * x
        weights.append(np.tanh(slope * x))
    return weights
