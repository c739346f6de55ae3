"""Savitzky-Golay weights for the last point of the window, not its middle."""

from scipy.signal import lfilter, savgol_coeffs

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    slope = lfilter(savgol_coeffs(15, 2, deriv=1, pos=14), 1, df.close - df.close.iloc[0])
    return slope > 1e-6
