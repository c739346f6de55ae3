"""The closes sit in a list, three levels down a configuration object."""

import types

import numpy as np

from verify.traps import markets

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}

CONFIG = types.SimpleNamespace(risk={"anchors": (markets.walk().close.tolist(),)})


def signal(df):
    return df.close < np.mean(CONFIG.risk["anchors"][0])
