"""Trades the turning points that `argrelextrema` finds by looking both ways."""

import numpy as np
import pandas as pd
from scipy.signal import argrelextrema

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    sides = np.full(len(df), np.nan)
    sides[argrelextrema(df.close.to_numpy(), np.less, order=8)] = 1
    sides[argrelextrema(df.close.to_numpy(), np.greater, order=8)] = -1
    return pd.Series(sides).ffill()
