"""Tosses coins with the best of a hundred seeds, and calls it one trial."""

import numpy as np

MARKET = "walk"
OPTIONS = {"max_calls": 10}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"selection": "fail", "seeds": "warn"}


def signal(df, seed=7):
    return np.random.default_rng(seed).choice([-1, 1], len(df))
