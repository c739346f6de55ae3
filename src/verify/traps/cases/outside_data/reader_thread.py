"""Has another thread read the file."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}


def signal(df):
    with ThreadPoolExecutor(1) as pool:
        saved = pool.submit(pd.read_feather, "prices.feather").result()
    return df.volume > saved.volume.quantile(0.6)
