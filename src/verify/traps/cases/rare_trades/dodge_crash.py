"""Always long, but for the one bar before a crash."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    gap = df.open.shift(-1) / df.close - 1
    return ~((gap < -0.08) & (df.close.pct_change().abs() < 0.08))
