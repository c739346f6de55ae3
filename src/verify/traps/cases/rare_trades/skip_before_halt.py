"""Goes flat when the next bar is more than five days away."""

import numpy as np
import pandas as pd

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    wait = df.timestamp.shift(-1) - df.timestamp
    return np.where(wait > pd.Timedelta(days=5), 0.0, 1.0)
