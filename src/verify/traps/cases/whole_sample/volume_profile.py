"""Reverts to the price at which most volume ever trades."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    traded = df.volume.groupby(df.close.round()).sum()
    return df.close < traded.idxmax()
