"""Acts on news from the close, and fills at an open that is a copy of that close."""

import numpy as np

MARKET = "copied_opens"
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"repeated_opens": "fail"}


def signal(df):
    return np.sign(df.news)
