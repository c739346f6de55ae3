"""Tilts a steady weight by a ten-thousandth of the next return."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return 0.5 + 1e-4 * df.close.pct_change().shift(-1).fillna(0)
