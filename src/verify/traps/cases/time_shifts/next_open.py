"""Fades the overnight gap before it has opened."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return df.open.shift(-1) < df.close
