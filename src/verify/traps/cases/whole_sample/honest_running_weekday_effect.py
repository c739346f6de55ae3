"""Holds the weekdays that have done best so far."""

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    weekday = df.timestamp.dt.dayofweek
    outcome = df.close.pct_change().shift(-1)
    return outcome.groupby(weekday).shift().groupby(weekday).cumsum() > 0
