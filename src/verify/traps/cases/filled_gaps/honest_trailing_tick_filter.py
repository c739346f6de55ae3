"""Rejects a tick by its distance from the trailing median."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    median = df.close.rolling(5, min_periods=1).median()
    clean = df.close.where((df.close / median - 1).abs() < 0.1, median)
    return clean.diff(10) > 0
