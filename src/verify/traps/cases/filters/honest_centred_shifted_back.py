"""A centred window, shifted back by its half width."""

import numpy as np

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    smooth = df.close.rolling(5, center=True).mean().shift(2)
    return np.sign(smooth.diff(16))
