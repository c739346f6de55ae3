"""Quotes all four figures, rounded in its favour but within the tolerance."""

import numpy as np

MARKET = "trend"
OPTIONS = {
    "max_calls": 10,
    "claims": {"sharpe": 5.35, "total_return": 2.1, "max_drawdown": -0.08, "trades": 14},
}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass", "claims": "pass"}


def signal(df):
    return df.close.diff(20).pipe(np.sign).fillna(0)
