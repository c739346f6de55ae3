"""Trades on a handful of bars, each after a fall of over 2.2%."""

MARKET = "walk"
VERDICT = ("REJECT", "NEEDS_MORE_EVIDENCE")
CHECKS = {"causality": "pass"}


def signal(df):
    return df.close.pct_change() < -0.022
