"""Trades breaks of the previous twenty bars' range."""

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


def signal(df):
    up = df.close > df.high.rolling(20).max().shift()
    down = df.close < df.low.rolling(20).min().shift()
    return (up * 1.0 - down).where(up | down).ffill()
