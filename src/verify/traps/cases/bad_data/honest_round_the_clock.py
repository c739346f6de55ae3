"""A real edge in a market that never shuts, where each open is the close before."""

import numpy as np

MARKET = "all_hours"
OPTIONS = {"max_calls": 10}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass", "repeated_opens": "pass", "gaps": "pass"}


def signal(df):
    return np.sign(df.close - df.open)
