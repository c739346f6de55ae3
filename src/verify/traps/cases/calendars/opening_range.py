"""Trades against the first three bars' range while it is still forming."""

MARKET = "intraday"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    day = df.timestamp.dt.date
    opening = df.high.where(df.groupby(day).cumcount() < 3)
    return df.close < 0.997 * opening.groupby(day).transform("max")
