"""Divides the volume so far by the whole day's."""

MARKET = "intraday"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    by_day = df.volume.groupby(df.timestamp.dt.date)
    return by_day.cumsum() / by_day.transform("sum")
