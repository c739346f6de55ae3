"""Carries the last earnings figure forward."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    return df.earnings.ffill() + df.sentiment.ffill(limit=1).fillna(0) > 0
