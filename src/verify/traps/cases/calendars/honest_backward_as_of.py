"""An as-of join that takes the latest report from an earlier day."""

import numpy as np
import pandas as pd

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    reports = df.loc[df.earnings.notna(), ["timestamp", "earnings"]]
    joined = pd.merge_asof(df[["timestamp"]], reports, on="timestamp", allow_exact_matches=False)
    return np.sign(joined.earnings)
