"""Finds fractals with negative shifts, then delays them until they are complete."""

MARKET = "walk"
VERDICT = ("REJECT", "NEEDS_MORE_EVIDENCE")
CHECKS = {"causality": "pass"}


def signal(df):
    middle = (df.low < df.low.shift(1)) & (df.low < df.low.shift(-1))
    return middle.shift(1, fill_value=False)
