"""Pauses after its own closed bars have lost money."""

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    long = (df.close.diff(8) > 0).astype(float)
    earned = long.shift() * df.close.pct_change()
    return long.mask(earned.rolling(15).sum() < -0.02, 0)
