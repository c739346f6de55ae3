"""Treats zero volume as missing, and draws a line to the next real value."""

import numpy as np

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    volume = df.volume.replace(0, np.nan).interpolate()
    return (volume / 3e6).clip(upper=1)
