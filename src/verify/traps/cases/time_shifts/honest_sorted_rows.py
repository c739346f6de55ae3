"""Sorts a newest-first table by time before it lags."""

MARKET = "newest_first"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    close = df.sort_values("timestamp").close
    return (close.diff(3) > 0).reindex(df.index)
