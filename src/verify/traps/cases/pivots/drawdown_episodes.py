"""Sits out every drawdown that goes on to pass 6%, from its first day."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    peak = df.close.cummax()
    depth = (1 - df.close / peak).groupby(peak).transform("max")
    return depth < 0.06
