"""Ranks the close within its trailing window."""

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    return 2 * df.close.rolling(30).rank(pct=True) - 1
