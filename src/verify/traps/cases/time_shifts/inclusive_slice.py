"""`.loc` includes its end, so the window takes in one bar too many."""

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    mean = [df.close.loc[max(bar - 9, 0) : bar + 1].to_numpy().mean() for bar in df.index[::10]]
    return df.close < np.repeat(mean, 10)[: len(df)]
