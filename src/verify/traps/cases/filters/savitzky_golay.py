"""A Savitzky-Golay slope, fitted to the bars on both sides."""

from scipy.signal import savgol_filter

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return savgol_filter(df.close, 21, 2, deriv=1) > 0
