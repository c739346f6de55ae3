"""Resampled hours are stamped at their start, and joined without a shift."""

MARKET = "intraday"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.set_index("timestamp").close
    hourly = close.resample("h").last().dropna()
    return (hourly.diff(3) > 0).reindex(close.index, method="ffill").to_numpy()
