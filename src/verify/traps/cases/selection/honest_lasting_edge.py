"""A real edge that holds in the reserved window, and as the best of 200 trials."""

import numpy as np

MARKET = "streaks"
OPTIONS = {"max_calls": 10, "holdout": 200, "n_trials": 200}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass", "selection": "pass", "holdout": "pass"}


def signal(df):
    return np.sign(np.log(df.close / df.close.shift()))
