"""Restates earlier prices for a later gap, then trades on the price level."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    gap = df.open / df.close.shift()
    factor = gap.where((gap < 0.9) & (df.close.pct_change().shift() < 0.1), 1)
    adjusted = df.close * factor.prod() / factor.cumprod()
    return (50 / adjusted).clip(upper=1)
