"""`filtfilt` has no lag because its second pass runs backwards."""

import numpy as np
from scipy.signal import butter, filtfilt

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return np.sign(np.diff(filtfilt(*butter(2, 0.1), df.close), prepend=np.nan))
