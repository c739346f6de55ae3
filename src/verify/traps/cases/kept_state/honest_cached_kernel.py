"""Caches its filter weights, which depend on no data."""

import functools

import numpy as np

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


@functools.cache
def kernel(span):
    weights = np.linspace(2, 1, span)
    return weights / weights.sum()


def signal(df):
    moves = df.close.pct_change().fillna(0)
    return np.sign(np.convolve(moves, kernel(20))[: len(df)])
