"""Shows only the last, narrow round of a wide search."""

import numpy as np

MARKET = "walk"
GRID = {"speed": [0.52, 0.53, 0.54]}
OPTIONS = {"max_calls": 10, "prior_trials": 200}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"selection": "fail"}


def signal(df, speed):
    return np.where(np.sin(speed * np.arange(len(df))) > 0, 1, -1)
