"""Divides by the number of symbols that have a bar on each date."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    return 1 / df.groupby("timestamp").close.transform("size")
