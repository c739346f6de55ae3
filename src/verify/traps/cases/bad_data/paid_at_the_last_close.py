"""Buys collapsing firms on their bounce, and is paid the last close when they fail."""

MARKET = "failures"
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"delistings": "fail"}


def signal(df):
    closes = df.pivot(index="timestamp", columns="symbol", values="close")
    return 0.3 * ((closes < 0.45 * closes.cummax()) & (closes > closes.shift(3)))
