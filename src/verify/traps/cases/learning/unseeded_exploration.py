"""Explores at random on one bar in ten, from the unseeded global generator."""

import random

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"determinism": "fail"}


def signal(df):
    return [random.random() if random.random() < 0.1 else up for up in 1.0 * (df.close.diff() > 0)]
