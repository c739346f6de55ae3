"""Claims less than it earns, and counts round trips rather than fills."""

import numpy as np

MARKET = "trend"
OPTIONS = {
    "max_calls": 10,
    "claims": {"sharpe": 2, "total_return": 1, "max_drawdown": 0.2, "trades": 13},
}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass", "claims": "pass"}


def signal(df):
    return np.sign(df.close.sub(df.close.shift(20)))
