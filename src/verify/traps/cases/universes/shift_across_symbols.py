"""Lags without grouping, so a symbol's first row gets the last close of the one before."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    stacked = df.sort_values(["symbol", "timestamp"])
    return (0.1 * stacked.close / stacked.close.shift()).clip(upper=0.2).reindex(df.index)
