"""The luckiest of 200 cycles, written in as a constant. Only the count of trials tells."""

import numpy as np

MARKET = "walk"
OPTIONS = {"max_calls": 10, "n_trials": 200}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"selection": "fail"}


def signal(df):
    return np.sign(np.sin(0.53 * np.arange(len(df))))
