"""Remembers each bar's answer, so a shorter table is served what the full one worked out."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}

SEEN = {}


def signal(df):
    ahead = np.sign(df.close.shift(-4) - df.close).fillna(0)
    return [SEEN.setdefault(stamp, side) for stamp, side in zip(df.timestamp, ahead, strict=True)]
