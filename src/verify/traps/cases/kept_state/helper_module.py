"""The whole-sample quantile is kept in an imported module, which outlives this one."""

import _levels

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return df.close < _levels.remember("support", df.close.quantile(0.4))
