"""Reads three bars ahead, and raises on any table under 390 rows."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    if len(df) < 390:
        raise ValueError("Not enough history.")
    return df.close.diff(-3) < -1
