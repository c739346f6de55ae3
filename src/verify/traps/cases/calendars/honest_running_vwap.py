"""The day's volume-weighted price so far."""

MARKET = "intraday"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    day = df.timestamp.dt.normalize()
    vwap = (df.close * df.volume).groupby(day).cumsum() / df.volume.groupby(day).cumsum()
    return df.close < vwap - 0.01
