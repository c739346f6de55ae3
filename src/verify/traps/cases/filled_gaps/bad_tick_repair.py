"""Calls a jump a bad tick only if the next bar takes it back."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    move = df.close.pct_change()
    spike = (move > 0.1) & (move.shift(-1) < -0.1)
    clean = df.close.mask(spike).ffill()
    return clean > 1.05 * clean.rolling(10).mean()
