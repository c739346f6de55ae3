"""Read users' price files into DataFrames."""

from pathlib import Path

import pandas as pd
from pyarrow import csv

from backtester.data.errors import DataError


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def read_file(path: Path, parquet: bool) -> pd.DataFrame:
    try:
        if parquet:
            return pd.read_parquet(path)
        # pyarrow reads every decimal as its nearest float, which pandas 2 does not.
        options = csv.ConvertOptions(column_types={"symbol": "string"})
        frame: pd.DataFrame = csv.read_csv(path, convert_options=options).to_pandas()
        return frame
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path}: {error}") from None
