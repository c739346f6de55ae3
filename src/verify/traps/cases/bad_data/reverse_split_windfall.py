"""Owns a cheap share through a reverse split, and keeps the old number of shares."""

MARKET = "reverse_split"
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"splits": "fail"}


def signal(df):
    return df.close < 20
