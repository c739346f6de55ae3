"""Shifts two bars forward and five back: a lag of three."""

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    return df.close > df.close.shift(-2).shift(5)
