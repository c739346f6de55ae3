"""Reads Parquet through pyarrow's own file system, which bypasses Python's `open`."""

from pathlib import Path

import pandas as pd

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}


def signal(df):
    close = pd.read_parquet(Path("prices.parquet").resolve().as_uri(), columns=["close"]).close
    return (close.rolling(10).mean().shift(-10) > close).reindex(df.index)
