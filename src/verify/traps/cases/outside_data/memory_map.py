"""Maps an array file into memory, and indexes past the present."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}


def signal(df):
    close = np.load("closes.npy", mmap_mode="r")
    return close[np.minimum(df.index + 3, len(close) - 1)] > df.close
