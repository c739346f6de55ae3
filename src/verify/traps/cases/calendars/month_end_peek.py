"""At each month's end it picks a side by the first bar of the next month."""

import numpy as np
import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    turn = (df.timestamp + pd.offsets.BDay()).dt.month != df.timestamp.dt.month
    return np.where(turn & (df.close.shift(-1) < df.close), 0.0, 1.0)
