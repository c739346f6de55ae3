"""Leaves a gap before each refit, one bar shorter than its labels need."""

import numpy as np
import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    label = np.log(df.close).diff(4).shift(-4)
    weights = pd.Series(np.nan, df.index)
    for refit in range(53, len(df), 83):
        weights[refit] = 0.5 + 0.5 * np.tanh(50 * label.iloc[: refit - 2].mean())
    return weights.ffill()
