"""Keeps a constant in the same imported store that `helper_module` abuses."""

import _levels

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    return df.close.diff(_levels.remember("lookback", 12)) < 0
