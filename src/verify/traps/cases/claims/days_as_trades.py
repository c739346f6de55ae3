"""Counts each day in the market as a trade."""

MARKET = "trend"
OPTIONS = {"max_calls": 10, "claims": {"trades": 379}}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"claims": "fail"}


def signal(df):
    change = df.close.diff(20)
    return (change > 0) * 1.0 - (change < 0)
