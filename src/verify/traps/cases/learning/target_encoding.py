"""Encodes a candle pattern by a running mean of labels that includes the row's own."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    pattern = 2 * (df.close > df.open) + (df.volume.diff() > 0)
    label = df.close.pct_change().shift(-1).fillna(0)
    return label.groupby(pattern).cumsum() > 0
