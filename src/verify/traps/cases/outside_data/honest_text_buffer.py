"""Calls `read_csv` on its own rows, in memory."""

from io import StringIO

import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    close = pd.read_csv(StringIO(df[["close"]].to_csv(index=False))).close
    return close.diff(30) > 0
