"""Chooses a cycle on all the bars, then walks forward a grid of that one point."""

import numpy as np

MARKET = "walk"
GRID = {"speed": [53]}
WINDOWS = {"train": 100, "test": 100}
OPTIONS = {"max_calls": 10, "prior_trials": 200}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"selection": "fail"}


def signal(df, speed):
    bar = np.arange(len(df))
    return np.sign(np.sin(bar * speed / 100))
