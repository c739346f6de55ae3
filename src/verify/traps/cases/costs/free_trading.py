"""Is run with no fee and no slippage."""

import numpy as np

MARKET = "trend"
COSTS = (0, 0)
OPTIONS = {"max_calls": 10}
VERDICT = "PASS_WITH_WARNINGS"
CHECKS = {"costs": "warn"}


def signal(df):
    return np.tanh(100 * df.close.pct_change(20))
