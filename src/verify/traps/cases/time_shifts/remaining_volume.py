"""A total less a running sum is the volume that is still to come."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    signed = df.volume * np.sign(df.close.diff()).fillna(0)
    return signed.sum() - signed.cumsum() > 0
