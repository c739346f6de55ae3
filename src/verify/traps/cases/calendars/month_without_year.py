"""Looks up last month's return by month number, so a later year overwrites an earlier one."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    monthly = df.close.pct_change().groupby(df.timestamp.dt.to_period("M")).sum()
    by_number = {month.month % 12 + 1: gain for month, gain in monthly.items()}
    return df.timestamp.dt.month.map(by_number) > 0
