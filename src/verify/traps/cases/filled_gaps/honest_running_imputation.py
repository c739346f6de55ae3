"""Fills missing values with the mean so far."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    filled = df.sentiment.fillna(df.sentiment.expanding().mean())
    return (0.5 + filled / 8).clip(0, 1)
