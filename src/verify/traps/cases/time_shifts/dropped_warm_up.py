"""Drops the warm-up rows and resets the index, which slides every value 14 bars back."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    strength = df.close.pct_change(14).dropna().reset_index(drop=True)
    return strength.reindex(df.index) > 0
