"""Its seed only jitters the size of a real edge."""

import numpy as np

MARKET = "trend"
OPTIONS = {"max_calls": 10}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass", "selection": "pass", "seeds": "pass"}


def signal(df, seed=7):
    size = np.random.default_rng(seed).uniform(0.8, 1, len(df))
    return size * np.sign(df.close.diff(20))
