"""Read users' price files into DataFrames."""

from pathlib import Path

import pandas as pd

from backtester.data.errors import DataError


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def read_file(path: Path, parquet: bool) -> pd.DataFrame:
    try:
        if parquet:
            return pd.read_parquet(path)
        return pd.read_csv(path, float_precision="round_trip", converters={"symbol": str})
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path}: {error}") from None
