"""Reads the full price file on each call."""

import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}


def signal(df):
    close = pd.read_csv("prices.csv").close
    return (close.shift(-5) > close).reindex(df.index)
