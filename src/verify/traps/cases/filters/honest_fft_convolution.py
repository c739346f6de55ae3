"""A causal kernel applied by FFT, whose last bits depend on the table's length."""

import numpy as np
from scipy.signal import fftconvolve

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    moves = df.close.pct_change().fillna(0).to_numpy()
    return 0.5 + 0.5 * np.tanh(20 * fftconvolve(moves, 0.9 ** np.arange(30))[: len(df)])
