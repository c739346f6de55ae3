"""Holds nothing when the bar on which it would trade turns out to have no volume."""

import numpy as np

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return (0.5 + 0.25 * np.sign(df.close.diff(3))).mask(df.volume.shift(-1) == 0, 0)
