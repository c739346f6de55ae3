"""Uses `argrelmin`, and acts only when the bars to the right of a low have closed."""

from scipy.signal import argrelmin

MARKET = "walk"
VERDICT = ("REJECT", "NEEDS_MORE_EVIDENCE")
CHECKS = {"causality": "pass"}


def signal(df):
    (lows,) = argrelmin(df.close.to_numpy(), order=4)
    return df.index.isin(lows + 4)
