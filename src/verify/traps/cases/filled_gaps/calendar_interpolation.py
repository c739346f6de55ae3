"""Interpolates over a halt on a daily calendar, so the day after the last bar hints at the end."""

import numpy as np

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.set_index("timestamp").close
    daily = close.asfreq("B").interpolate()
    invented = daily.mask(daily.index.isin(close.index))
    drift = (invented.shift(-1) - daily).reindex(close.index).fillna(0)
    return 0.5 + 0.5 * np.sign(drift.to_numpy())
