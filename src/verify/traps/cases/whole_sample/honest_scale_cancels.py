"""Divides by the whole-sample mean, which cancels in the ratio but for rounding."""

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    scaled = df.close / df.close.mean()
    return (scaled / scaled.rolling(10).mean() - 0.5).clip(0, 1)
