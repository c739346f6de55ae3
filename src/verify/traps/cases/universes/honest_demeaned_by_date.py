"""Subtracts a group mean, where the group is one date."""

MARKET = "universe"
VERDICT = ("REJECT", "NEEDS_MORE_EVIDENCE")
CHECKS = {"causality": "pass"}


def signal(df):
    move = df.close / df.groupby("symbol").close.shift(5) - 1
    return (move.groupby(df.timestamp).transform("mean") - move).clip(-0.1, 0.1)
