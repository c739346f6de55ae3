"""Gives each bar the nearest earnings figure, which half the time is the next one."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    reports = df.earnings.dropna()
    return reports.reindex(df.index, method="nearest") > 0
