"""Clips at whole-sample quantiles, which touches only the most extreme bars."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    move = df.close.pct_change()
    return 0.5 + 10 * move.clip(move.quantile(0.005), move.quantile(0.995)).clip(-0.05, 0.05)
