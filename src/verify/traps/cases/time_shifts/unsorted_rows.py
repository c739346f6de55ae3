"""An ordinary lag, on a table whose newest row comes first."""

MARKET = "newest_first"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return df.close.shift(3) > df.close
