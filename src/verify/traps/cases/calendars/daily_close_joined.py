"""Joins each day's close to its intraday bars by date."""

MARKET = "intraday"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    bars = df.assign(day=df.timestamp.dt.normalize())
    daily = bars.groupby("day").close.last().rename("settle").reset_index()
    return bars.merge(daily, on="day").settle > df.close
