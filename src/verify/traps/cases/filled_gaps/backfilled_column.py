"""Back-fills the four missing values of a column."""

import numpy as np

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return 0.5 + 0.5 * np.tanh(df.sentiment.bfill())
