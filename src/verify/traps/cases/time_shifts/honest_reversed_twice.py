"""A forward window on the reversed series is a trailing one."""

import pandas as pd

MARKET = "walk"
VERDICT = ("REJECT", "NEEDS_MORE_EVIDENCE")
CHECKS = {"causality": "pass"}


def signal(df):
    window = pd.api.indexers.FixedForwardWindowIndexer(window_size=12)
    return df.close > df.close[::-1].rolling(window, min_periods=12).median()[::-1]
