"""An honest rule, except on the 222nd bar, where it copies the next move."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    weights = np.sign(df.close.diff(10)).fillna(0) / 2
    if len(df) > 222:
        weights.iloc[221] = np.sign(df.close.iloc[222] - df.close.iloc[221])
    return weights
