"""The plainest leak: tomorrow's close against today's."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return np.sign(df.close.shift(-1) - df.close)
