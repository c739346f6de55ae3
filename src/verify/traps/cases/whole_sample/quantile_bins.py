"""`qcut` takes its bin edges from the whole sample."""

import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return pd.qcut(df.close.pct_change(5), 4, labels=False, duplicates="drop") == 0
