"""Trades seldom, and clears heavy costs with room to spare even when late."""

import numpy as np

MARKET = "trend"
COSTS = (10, 20)
OPTIONS = {"max_calls": 10}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {
    "causality": "pass",
    "net_profit": "pass",
    "costs": "pass",
    "break_even": "pass",
    "delay": "pass",
    "spread": "pass",
    "capacity": "pass",
    "periods": "pass",
}


def signal(df):
    return np.sign(df.close / df.close.shift(20) - 1)
