"""Buys a five-bar fractal low on its middle bar."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    low = df.low
    left = (low < low.shift(1)) & (low < low.shift(2))
    return left & (low < low.shift(-1)) & (low < low.shift(-2))
