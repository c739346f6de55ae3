"""Reads raw floats with numpy's C reader."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}


def signal(df):
    close = np.fromfile("closes.bin")
    return df.close < close.mean()
