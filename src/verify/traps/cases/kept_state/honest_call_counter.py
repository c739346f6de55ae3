"""Counts its calls in a global, but no decision depends on the count."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}

CALLS = []


def signal(df):
    CALLS.append(len(df))
    return df.close > df.close.ewm(span=30).mean()
