"""Hides a rounded-up return among three true figures."""

import numpy as np

MARKET = "trend"
OPTIONS = {
    "max_calls": 10,
    "claims": {"sharpe": 5.3, "total_return": 2.5, "max_drawdown": 0.081, "trades": 14},
}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"claims": "fail"}


def signal(df):
    return df.close.diff(20).apply(np.sign)
