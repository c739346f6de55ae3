"""A real edge in a file with misprinted lows, at which it never trades."""

import numpy as np

MARKET = "bad_lows"
OPTIONS = {"max_calls": 10}
VERDICT = "PASS_WITH_WARNINGS"
CHECKS = {"causality": "pass", "bad_ticks": "warn"}


def signal(df):
    return np.sign(df.close.pct_change(20))
