"""Ranks symbols against each other on each date."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    close = df.pivot(index="timestamp", columns="symbol", values="close")
    return 0.5 * ((close / close.shift(20)).rank(axis=1, ascending=False) <= 2)
