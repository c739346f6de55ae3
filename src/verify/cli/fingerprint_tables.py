"""A study's tables, from files."""

from pathlib import Path

import pandas as pd

from backtester import UsageError
from backtester.data.errors import DataError
from backtester.data.files import ReadOptions
from backtester.data.market import read_market_data
from backtester.paths import to_path
from verify.cli.table_files import read_table
from verify.fingerprints.tables import checked

KEYS = {"results": ("signal", "factor")}
SYMBOLS = "symbol", "ticker"


def read_study_table(kind: str, path: Path, options: ReadOptions) -> pd.DataFrame:
    path = to_path(path)
    table = read_table(path, KEYS.get(kind, SYMBOLS), options.decimal)
    return checked(kind, table, options, str(path))


def read_prices(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """Bars in any layout, with their adjusted close, or else a long table of closes."""
    spelling = {name: getattr(options, name) for name in ("dayfirst", "date_format", "decimal")}
    try:
        data = read_market_data(path, **spelling)
    except DataError:
        if not _has_only_closes(to_path(path), options):
            raise
        return read_study_table("prices", path, options), []
    if not data.is_daily:
        raise DataError(f"A study needs daily prices, and {path} has intraday ones.")
    if len(data.symbols) == 1:
        raise DataError(f"A study compares stocks, and {path} has one. Give it a symbol column.")
    prices = data.to_frame()
    if not data.sheet.provenance.adjustable:
        return prices, list(data.notes)
    try:
        adjusted = read_market_data(path, adjust=True, **spelling)
    except DataError:
        raise DataError(
            f"{path} has an adjusted close above zero for only some of its bars. A study takes "
            "its returns from that column, so fill it in everywhere or remove it."
        ) from None
    prices["adj_close"] = adjusted.to_frame()["close"]
    return prices, [note for note in data.notes if note in adjusted.notes]  # less advice to adjust


def _has_only_closes(path: Path, options: ReadOptions) -> bool:
    """A table by symbol, without all the prices of a bar."""
    try:
        table = read_table(path, SYMBOLS, options.decimal)
    except UsageError:
        return False
    return not {"open", "high", "low"} <= {str(name).strip().lower() for name in table}
