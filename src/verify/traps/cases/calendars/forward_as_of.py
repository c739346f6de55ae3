"""An as-of join that takes the next report, if it is due within three days."""

import numpy as np
import pandas as pd

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    reports = df.loc[df.earnings.notna(), ["timestamp", "earnings"]]
    joined = pd.merge_asof(
        df[["timestamp"]],
        reports,
        on="timestamp",
        direction="forward",
        tolerance=pd.Timedelta(days=3),
    )
    return np.sign(joined.earnings)
