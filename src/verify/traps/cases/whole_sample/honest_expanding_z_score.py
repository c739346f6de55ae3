"""Standardises by the mean and deviation so far."""

MARKET = "walk"
VERDICT = ("REJECT", "NEEDS_MORE_EVIDENCE")
CHECKS = {"causality": "pass"}


def signal(df):
    past = df.close.expanding(20)
    return ((past.mean() - df.close) / past.std()).clip(-1, 1)
