"""Standardises by the mean and deviation of the whole sample."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return (-(df.close - df.close.mean()) / df.close.std()).clip(-1, 1)
