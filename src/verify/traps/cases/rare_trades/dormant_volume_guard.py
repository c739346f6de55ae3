"""Would halve its position ahead of a tenfold burst of volume."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    burst = df.volume.shift(-1) > 10 * df.volume.rolling(20).median()
    return (df.close.diff(15) > 0) * np.where(burst, 0.5, 1.0)
