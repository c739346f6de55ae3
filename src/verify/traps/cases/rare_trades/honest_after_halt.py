"""Sits out the first bar after a halt, and any bar that had no volume."""

import pandas as pd

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    return ~(df.timestamp.diff() > pd.Timedelta(days=5)) & (df.volume > 0)
