"""Looks seeded, but the seed is the time of day."""

import time

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"determinism": "fail"}


def signal(df):
    dropout = np.random.default_rng(time.time_ns()).random(len(df)) < 0.2
    return (df.close.diff(10) > 0) & ~dropout
