"""Clears its costs, but would not if they were a third higher."""

MARKET = "streaks"
COSTS = (10, 24)
OPTIONS = {"max_calls": 10}
VERDICT = ("NEEDS_MORE_EVIDENCE", "PASS_WITH_WARNINGS")
CHECKS = {"break_even": "warn"}


def signal(df):
    return 2.0 * (df.close.diff() > 0) - 1
