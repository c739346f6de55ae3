"""Broadcasts a daily aggregate, a day late."""

MARKET = "intraday"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    day = df.timestamp.dt.normalize()
    return df.close > day.map(df.high.groupby(day).max().shift())
