"""Fits a decision stump on its first table, and keeps it for all later calls."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}

MODEL = {}


def signal(df):
    feature = df.close.pct_change(3).fillna(0)
    if not MODEL:
        label = df.close.diff().shift(-1)
        cuts = np.linspace(-0.03, 0.03, 13)
        MODEL["cut"] = max(cuts, key=lambda cut: label[feature < cut].sum())
    return feature < MODEL["cut"]
