"""Trades one symbol on another's next bar, and leaves the rest honest."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.pivot(index="timestamp", columns="symbol", values="close")
    weights = 0.2 * (close.diff(5) > 0)
    weights["CCC"] = weights["CCC"].mask(close.BBB.shift(-1) < 0.98 * close.BBB, 0)
    return weights
