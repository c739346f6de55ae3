"""Stands aside for five bars after a crash, once it has happened."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    crashed = df.open / df.close.shift() < 0.92
    return 1 - crashed.rolling(5, min_periods=1).max()
