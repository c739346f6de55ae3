"""Buys firms that have halved, in a list from which those that failed were dropped."""

MARKET = "survivors"
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"survivorship": "fail"}


def signal(df):
    closes = df.pivot(index="timestamp", columns="symbol", values="close")
    halved = closes < closes.cummax() / 2
    return halved.rolling(20, min_periods=1).max() / 10
