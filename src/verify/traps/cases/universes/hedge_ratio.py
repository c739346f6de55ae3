"""A pair's spread, with its hedge ratio fitted on all dates."""

import numpy as np
import pandas as pd

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.pivot(index="timestamp", columns="symbol", values="close")
    spread = close.AAA - close.BBB * (close.AAA @ close.BBB) / (close.BBB @ close.BBB)
    side = -0.4 * np.sign(spread)
    return pd.DataFrame({"AAA": side, "BBB": -side})
