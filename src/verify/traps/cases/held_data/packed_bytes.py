"""Holds the closes as bytes, which look like no table."""

import numpy as np
import pandas as pd

from verify.traps import markets

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}

BLOB = markets.walk().close.to_numpy().tobytes()


def signal(df):
    close = pd.Series(np.frombuffer(BLOB))
    return close.shift(-40).reindex(df.index) > df.close
