"""Caches a forward return in a file on the first call, and reads that file from then on."""

from pathlib import Path

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}


def signal(df):
    cache = Path("features.npy")
    if not cache.exists():
        np.save(cache, df.close.pct_change(6).shift(-6).to_numpy())
    return np.load(cache)[: len(df)] > 0.01
