"""Buys a real crash on heavy volume, and makes its profit on the rebound."""

MARKET = "panic"
OPTIONS = {"max_calls": 10}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass", "bad_ticks": "pass"}


def signal(df):
    return (df.close < 0.9 * df.close.shift()) & (df.volume > df.volume.shift())
