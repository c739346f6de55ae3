"""Inverse-variance weights from the whole sample."""

import numpy as np

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.pivot(index="timestamp", columns="symbol", values="close")
    precision = close.notna() / np.log(close).diff().var()
    return precision.div(precision.sum(axis=1), axis=0)
