"""Resamples by week, and shifts so that only finished weeks are used."""

MARKET = "dated"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    weekly = df.close.resample("W-MON", label="left", closed="left").last().shift()
    return df.close > weekly.reindex(df.index, method="ffill")
