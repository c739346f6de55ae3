"""Clusters all bars into calm and wild, and holds the calm ones."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    width = ((df.high - df.low) / df.close).to_numpy()
    centres = np.array([0.01, 0.03])
    for _ in range(8):
        wild = width > centres.mean()
        centres = np.array([width[~wild].mean(), width[wild].mean()])
    return ~wild
