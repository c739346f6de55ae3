"""Delays a pivot by four bars when it takes five to confirm."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    pivot = df.high == df.high.rolling(11, center=True).max()
    resistance = df.high.where(pivot).shift(4).ffill()
    return (df.close / resistance - 0.5).clip(0, 1)
