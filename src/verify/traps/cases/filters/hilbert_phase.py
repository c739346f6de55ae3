"""The analytic signal's phase at each bar is built from every other bar."""

import numpy as np
from scipy.signal import hilbert

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    cycle = df.close - df.close.ewm(span=20).mean()
    return np.angle(hilbert(cycle)) < 0
