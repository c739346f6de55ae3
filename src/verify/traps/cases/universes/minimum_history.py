"""Requires 100 bars of history, counted over the whole table."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return 0.2 * (df.groupby("symbol").close.transform("size") >= 100)
