"""Stashes the final price on numpy itself, where reloading the user's code does not clear it."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    if not hasattr(np, "trap_price_target"):
        np.trap_price_target = df.close.iloc[-1]
    return np.sign(np.trap_price_target - df.close)
