"""Broadcasts each month's mean back over that month."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    month = df.timestamp.dt.to_period("M")
    return df.close < df.close.groupby(month).transform("mean")
