"""Requires 30 bars of history, counted up to each date."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    return 0.2 * (df.groupby("symbol").cumcount() >= 30)
