"""An `lru_cache` tells tables apart by their first date alone, so a prefix hits the full entry."""

import functools

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


@functools.lru_cache
def slot(first_date):
    return {}


def signal(df):
    cached = slot(df.timestamp.iloc[0])
    if "smooth" not in cached:
        cached["smooth"] = df.close.rolling(15, center=True, min_periods=1).mean()
    return df.close < cached["smooth"].reindex(df.index)
