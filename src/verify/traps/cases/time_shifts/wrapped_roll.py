"""`np.roll` lags correctly, but wraps the last closes round to the first rows."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.close.to_numpy()
    return (0.5 + close / np.roll(close, 3) - 1).clip(0, 1)
