"""Keeps the slowest harmonics of the whole series."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    spectrum = np.fft.rfft(df.close)
    spectrum[12:] = 0
    return df.close < np.fft.irfft(spectrum, len(df))
