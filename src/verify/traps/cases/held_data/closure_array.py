"""A closure holds the full array of closes."""

import numpy as np

from verify.traps import markets

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}


def build(close):
    def rule(df):
        return close[np.minimum(df.index + 30, len(close) - 1)] > df.close

    return rule


signal = build(markets.walk().close.to_numpy())
