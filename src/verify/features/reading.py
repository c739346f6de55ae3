"""Read a file for feature code, keeping its headers and row order. Column one is the index."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtester.core.paths import to_path
from backtester.core.times import to_index
from backtester.data.bar_table import FIELDS
from backtester.data.errors import DataError
from backtester.data.files import ReadOptions, records
from backtester.data.files.formats import read_cells
from backtester.data.files.headers import meaning
from backtester.data.files.numbers import find_decimal, looks_like_number, read_numbers
from backtester.data.files.stamps import (
    looks_like_clock,
    looks_like_date,
    looks_like_stamp,
    read_stamps,
)
from backtester.data.files.storage import SizeBudget
from backtester.data.files.table import Table
from backtester.data.files.timeline import settle_times


def read_table(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return the table, and notes on what was skipped or assumed."""
    table = read_cells(to_path(path), options, SizeBudget())
    _require_headers(table)
    # With no column of times, as in a lone Close, the rows are numbered.
    indexed = int(table.width > 1 and _role(table, 0) not in FIELDS)
    if not indexed:
        table.notes.append(
            f"The first column is {records.header(table, 0)!r}, so the rows are numbered."
        )
    if indexed and table.width > 2 and table.is_mostly(1, looks_like_clock):
        indexed = 2
    table = records.data_rows(table, keep_gaps=not indexed)
    if table.frame.empty:
        raise DataError(f"{table.name} has no rows.")
    kept = [
        at for at in range(indexed, table.width) if records.header(table, at) or table.sample(at)
    ]
    numeric = [at for at in kept if table.is_mostly(at, looks_like_number)]
    decimal = options.decimal or find_decimal(table, numeric, ())
    frame = pd.DataFrame({at: _column(table, at, decimal) for at in kept})
    frame.columns = table.frame.columns[kept]
    if indexed:
        index = _index(table, indexed == 2, options, decimal)
        frame.index = index.rename(records.header(table, 0) or None)
    return frame, tuple(dict.fromkeys(table.notes))


def _role(table: Table, at: int) -> str:
    return meaning(records.header(table, at))[0]


def _require_headers(table: Table) -> None:
    if not table.width:
        raise DataError(f"{table.name} has no columns.")
    first, last = records.header(table, 0), records.header(table, table.width - 1)
    is_data = looks_like_stamp(first) or (looks_like_number(first) and looks_like_number(last))
    # Five unnamed columns are a bar. One is a close to the reader of prices, but could be anything.
    is_unnamed = table.width <= 3 and not table.has_header
    if is_data or is_unnamed:
        raise DataError(f"{table.name} has no header row. Add one, such as Date,Close.")
    records.require_distinct_headers(table)


def _column(table: Table, at: int, decimal: str) -> Any:
    if table.line_of and _role(table, at) in FIELDS and table.is_mostly(at, looks_like_number):
        return records.numbers(table, at, decimal)
    return records.values(table, at, decimal)


def _index(table: Table, has_clocks: bool, options: ReadOptions, decimal: str) -> "pd.Index[Any]":
    cells = table.cells(0)
    clocks = table.cells(1) if has_clocks else None
    try:
        stamps = read_stamps(cells, clocks, options, decimal, table.error)
    except DataError as fault:
        if options.date_format or table.is_mostly(0, looks_like_date):
            raise
        numbers, _ = read_numbers(cells, decimal)
        if not (np.abs(numbers) < 1e7).all() or (numbers % 1).any():
            raise DataError(
                f"{fault} The first column is the index, so it must hold times or row numbers."
            ) from None
        return pd.Index(numbers.astype(np.int64))
    return to_index(*settle_times(stamps, table, options, table.error))
