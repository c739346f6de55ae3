"""A Butterworth filter run forwards only."""

from scipy.signal import butter, lfilter

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    return lfilter(*butter(2, 0.1), df.close.diff().fillna(0)) > 0
