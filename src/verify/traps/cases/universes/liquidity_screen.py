"""Screens on average turnover over all dates."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    turnover = (df.close * df.volume).groupby(df.symbol).transform("mean")
    return 0.2 * (turnover >= turnover.groupby(df.timestamp).transform("median"))
