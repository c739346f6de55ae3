"""Lags a Gaussian blur by three sigmas, which leaves a faint tail in the future."""

import pandas as pd
from scipy.ndimage import gaussian_filter1d

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    smooth = pd.Series(gaussian_filter1d(df.close.to_numpy(), 3, mode="nearest")).shift(9)
    return (df.close / smooth - 0.5).clip(0, 1)
