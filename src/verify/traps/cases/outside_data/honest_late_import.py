"""Imports a library inside the call, which opens that library's files."""

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    from scipy.special import expit

    return expit(20 * df.close.pct_change(10))
