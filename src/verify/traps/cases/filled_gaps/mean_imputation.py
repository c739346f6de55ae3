"""Fills four missing values with the mean of the whole column."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return (0.5 + df.sentiment.fillna(df.sentiment.mean()) / 8).clip(0, 1)
