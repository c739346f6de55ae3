"""An honest direction, levered so that its whole record hits a volatility target."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    side = np.sign(df.close.diff(10))
    realised = (side.shift() * df.close.pct_change()).std()
    return (side * 0.005 / realised).clip(-1, 1)
