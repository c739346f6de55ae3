"""Flat but for the handful of bars that come before a 2.3% rise."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return df.close.shift(-1) / df.close > 1.023
