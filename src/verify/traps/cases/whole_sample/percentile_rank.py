"""Ranks each bar's volume among all bars, later ones included."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return df.volume.rank(pct=True) > 0.9
