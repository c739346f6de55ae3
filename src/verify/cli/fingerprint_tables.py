"""A study's tables, from files."""

import re
from pathlib import Path

import pandas as pd

from backtester import UsageError
from backtester.data.errors import DataError
from backtester.data.files import ReadOptions
from backtester.data.files.storage import Allowance, opening_bytes, read_parquet
from backtester.data.market import read_market_data
from verify.cli.broker_tables import _read_csv
from verify.fingerprints.tables import checked

KEYS = {"results": ("signal", "factor")}
SYMBOLS = "symbol", "ticker"


def read_study_table(kind: str, path: Path, options: ReadOptions) -> pd.DataFrame:
    path = path.expanduser()
    if opening_bytes(path).startswith(b"PAR1"):
        return checked(kind, read_parquet(path, Allowance()), options, str(path))
    keys = KEYS.get(kind, SYMBOLS)
    for key in keys:
        try:
            frame = _read_csv(path, key, options.decimal)
        except UsageError as error:
            if f"has no column {key!r}" not in str(error):
                raise
        else:
            return checked(kind, frame, options, str(path))
    raise DataError(f"{path} has no {keys[0]} column. Add a header row that names it.")


def read_prices(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """Bars in any layout, with their adjusted close, or else a long table of closes."""
    spelling = {name: getattr(options, name) for name in ("dayfirst", "date_format", "decimal")}
    try:
        data = read_market_data(path, **spelling)
    except DataError as error:
        if not re.search("has no (open|high|low) column", str(error)):
            raise
        return read_study_table("prices", path, options), []
    if not data.is_daily:
        raise DataError(f"A study needs daily prices, and {path} has intraday ones.")
    if len(data.symbols) == 1:
        raise DataError(f"A study compares stocks, and {path} has one. Give it a symbol column.")
    prices = data.to_frame()
    notes = [note for note in data.notes if "adjusted close differs" not in note]
    if len(notes) < len(data.notes):
        prices["adj_close"] = read_market_data(path, adjust=True, **spelling).to_frame()["close"]
    return prices, notes
