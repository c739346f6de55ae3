"""Sizes by the hit rate of trades opened so far, some of which have not yet closed."""

import numpy as np
import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.close.to_numpy()
    won = pd.Series(np.nan, df.index)
    for entry in range(0, len(df), 20):
        path = close[entry : entry + 30] / close[entry] - 1
        touched = path[np.abs(path) > 0.02]
        if len(touched):
            won[entry] = float(touched[0] > 0)
    return won.expanding().mean().shift()
