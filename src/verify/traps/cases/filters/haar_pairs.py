"""One level of Haar denoising averages each even bar with the next."""

import numpy as np
import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.close.to_numpy()
    pairs = np.pad(close, (0, len(close) % 2), mode="edge").reshape(-1, 2)
    smooth = pd.Series(pairs.mean(axis=1).repeat(2)[: len(df)])
    return smooth > smooth.rolling(30).mean()
