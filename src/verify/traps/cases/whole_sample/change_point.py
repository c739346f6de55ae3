"""Splits the history where the means before and after differ most."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    drift = (df.close - df.close.mean()).cumsum()
    return df.index > drift.abs().idxmax()
