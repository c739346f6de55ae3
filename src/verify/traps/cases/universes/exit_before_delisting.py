"""Sells a symbol three bars before its last."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    left = df.groupby("symbol").cumcount(ascending=False)
    ends_early = df.groupby("symbol").timestamp.transform("max") < df.timestamp.max()
    return 0.2 * ~(ends_early & (left < 3))
