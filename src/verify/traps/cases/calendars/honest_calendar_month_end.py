"""Knows that the month is ending from the calendar, not from the next row."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    return df.timestamp.dt.days_in_month - df.timestamp.dt.day < 4
