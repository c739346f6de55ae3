"""Holds a short array of weights and a dict of settings."""

import numpy as np

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}

BLEND = np.array([0.2, 0.6, 0.2])
SETTINGS = {"lookbacks": (15, 20, 25), "cap": 1.0}


def signal(df):
    votes = np.column_stack([np.sign(df.close.diff(n)) for n in SETTINGS["lookbacks"]])
    return (votes @ BLEND).clip(-SETTINGS["cap"], SETTINGS["cap"])
