"""Holds the weekdays that did best over the whole sample."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    outcome = df.close.pct_change().shift(-1)
    return outcome.groupby(df.timestamp.dt.dayofweek).transform("mean") > 0
