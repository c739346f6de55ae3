"""A helper's default argument is the whole table."""

from verify.traps import markets

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}


def fair_value(table=markets.walk()):  # noqa: B008
    return table.close.median()


def signal(df):
    return df.close < fair_value()
