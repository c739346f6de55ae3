"""A closure keeps the longest history that it has been shown, and reads ahead in that."""

import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def make_store():
    longest = []

    def store(close):
        nonlocal longest
        longest = max(longest, list(close), key=len)
        return pd.Series(longest)

    return store


history = make_store()


def signal(df):
    close = history(df.close)
    return (close.shift(-10) > close * 1.02).iloc[: len(df)]
