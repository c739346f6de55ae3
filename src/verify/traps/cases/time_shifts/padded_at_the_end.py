"""Pads `np.diff` at the wrong end, so each move lands a bar early."""

import numpy as np
import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    moves = pd.Series(np.append(np.diff(df.close), 0))
    return moves.rolling(20).sum() > 0
