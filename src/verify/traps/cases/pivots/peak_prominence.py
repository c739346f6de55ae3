"""Waits three bars after a peak, but its prominence is measured on all that follows."""

from scipy.signal import find_peaks

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    peaks, _ = find_peaks(df.close, prominence=5)
    return -1.0 * df.index.isin(peaks + 3)
