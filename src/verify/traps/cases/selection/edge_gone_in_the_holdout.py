"""Its whole record is good, but the edge had turned before the reserved window."""

import numpy as np

MARKET = "fading"
OPTIONS = {"max_calls": 10, "holdout": 60}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"holdout": "fail"}


def signal(df):
    return np.sign(df.close.pct_change().fillna(0))
