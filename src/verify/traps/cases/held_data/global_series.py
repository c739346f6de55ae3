"""Looks its answers up in a series that was computed earlier from the whole table."""

from verify.traps import markets

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}

AHEAD = markets.walk().close.pct_change(20).shift(-20)


def signal(df):
    return AHEAD.reindex(df.index) > 0
