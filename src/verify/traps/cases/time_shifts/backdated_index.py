"""Moves the stamps back a week rather than the values forward."""

import pandas as pd

MARKET = "dated"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    earlier = df.close.copy()
    earlier.index -= pd.Timedelta(days=7)
    return earlier.reindex(df.index) > df.close
