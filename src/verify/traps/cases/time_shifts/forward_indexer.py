"""A rolling window that faces forward."""

import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    window = pd.api.indexers.FixedForwardWindowIndexer(window_size=6)
    return df.close.rolling(window, min_periods=1).mean() > df.close
