"""A causal FFT filter in float32, whose rounding noise is larger than some real leaks."""

import numpy as np
from scipy import fft

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    moves = df.close.pct_change().fillna(0).to_numpy(np.float32)
    size = len(df) + 16
    spectrum = fft.rfft(moves, size) * fft.rfft(np.ones(16, np.float32), size)
    return 0.5 + 0.5 * np.tanh(10 * fft.irfft(spectrum, size)[: len(df)])
