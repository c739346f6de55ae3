"""Reuses a mutable default as a work buffer, and empties it first."""

import itertools

import numpy as np

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def peaks(values, buffer=[]):  # noqa: B006
    buffer.clear()
    buffer.extend(itertools.accumulate(values, max))
    return np.array(buffer)


def signal(df):
    return df.close > 0.95 * peaks(df.close)
