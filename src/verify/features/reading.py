"""A file as a table for feature code: its own headers and row order, first column as the index."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtester.data.errors import DataError
from backtester.data.files import ReadOptions, read_cells
from backtester.data.files.extras import read_flags
from backtester.data.files.headers import meaning
from backtester.data.files.numbers import find_decimal, looks_like_number, read_extra, read_numbers
from backtester.data.files.rows import FOOTER_ROWS, looks_like_total
from backtester.data.files.stamps import (
    looks_like_clock,
    looks_like_date,
    looks_like_stamp,
    read_stamps,
)
from backtester.data.files.storage import Allowance
from backtester.data.files.table import Table, is_text
from backtester.data.files.timeline import settle_times
from backtester.data.sheet import FIELDS, Positions
from backtester.paths import to_path
from backtester.times import to_index


def read_table(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The table, and notes on what was skipped or assumed."""
    table = read_cells(to_path(path), options, Allowance())
    _require_headers(table)
    # With no column of times, as in a lone Close, the rows are numbered.
    indexed = int(table.width > 1 and _role(table, 0) not in FIELDS)
    if not indexed:
        table.notes.append(f"The first column is {_header(table, 0)!r}, so the rows are numbered.")
    if indexed and table.width > 2 and table.is_mostly(1, looks_like_clock):
        indexed = 2
    rows = _data_rows(table, bool(indexed)) if table.line_of else np.arange(len(table.frame))
    if not len(rows):
        raise DataError(f"{table.name} has no rows.")
    kept = [at for at in range(indexed, table.width) if _header(table, at) or table.sample(at)]
    numeric = [at for at in kept if table.is_mostly(at, looks_like_number)]
    decimal = options.decimal or find_decimal(table, numeric, ())
    frame = pd.DataFrame({at: _column(table, at, rows, decimal) for at in kept})
    frame.columns = table.frame.columns[kept]
    if indexed:
        index = _index(table, rows, indexed == 2, options, decimal)
        frame.index = index.rename(_header(table, 0) or None)
    return frame, tuple(dict.fromkeys(table.notes))


def _header(table: Table, at: int) -> str:
    header = table.headers[at]
    return str(header[0] if isinstance(header, tuple) else header)


def _role(table: Table, at: int) -> str:
    return meaning(_header(table, at))[0]


def _require_headers(table: Table) -> None:
    headers = table.frame.columns
    if not table.width:
        raise DataError(f"{table.name} has no columns.")
    first, last = _header(table, 0), _header(table, table.width - 1)
    if looks_like_stamp(first) or (looks_like_number(first) and looks_like_number(last)):
        raise DataError(f"{table.name} has no header row. Add one, such as Date,Close.")
    if repeated := [header for header in headers[headers.duplicated()] if header]:
        raise DataError(f"{table.name} has two columns headed {repeated[0]!r}. Rename one.")


def _data_rows(table: Table, indexed: bool) -> Positions:
    """Without blank lines, captions, repeated headers and a closing total."""
    cells = table.frame.to_numpy(dtype=object)
    firsts = pd.Series(cells[:, 0], dtype=object).str.strip()
    skipped = []
    for row in np.flatnonzero(~firsts.str.match(r"[-+]?\d").to_numpy(dtype=bool)):
        first, *rest = (cell.strip() for cell in cells[row])
        if looks_like_stamp(first) or looks_like_number(first):
            continue
        is_total = row >= len(cells) - FOOTER_ROWS and looks_like_total(first)
        if is_total or not any(map(looks_like_number, rest)):
            # Where rows are only numbered, an empty cell amid them is a missing value.
            is_gap = not indexed and (firsts[row + 1 :] != "").any()
            skipped += [] if is_gap else [row]
    table.note_skipped(np.array(skipped), "with no data, such as a blank, caption or total")
    return np.delete(np.arange(len(cells)), np.array(skipped, dtype=np.intp))


def _column(table: Table, at: int, rows: Positions, decimal: str) -> Any:
    if not table.line_of:
        return table.frame.iloc[:, at].array
    cells = table.cells(at).take(rows)
    if _role(table, at) in FIELDS and table.is_mostly(at, looks_like_number):
        numbers, unreadable = read_numbers(cells, decimal)
        if unreadable.any():
            bad = int(unreadable.argmax())
            cause = f"{cells[bad].as_py()[:60]!r} under {_header(table, at)!r} is not a number."
            raise table.error(rows[bad], f"{cause} Correct it, or leave it empty.")
        return numbers
    column = (read := read_extra(cells, decimal)).to_pandas()
    if not is_text(read):
        return column.array
    if table.is_mostly(at, looks_like_number):
        table.notes.append(
            f"Read {_header(table, at)!r} as text, since not every cell is a number."
        )
    if (flags := read_flags(cells)) is not None:
        return flags
    words = column.str.strip()
    return words.mask(words == "").array


def _index(
    table: Table, rows: Positions, has_clocks: bool, options: ReadOptions, decimal: str
) -> "pd.Index[Any]":
    def error(at: int, cause: str) -> DataError:
        return table.error(rows[at], cause)

    cells = table.cells(0).take(rows)
    clocks = table.cells(1).take(rows) if has_clocks else None
    try:
        stamps = read_stamps(cells, clocks, options, decimal, error)
    except DataError as fault:
        if options.date_format or table.is_mostly(0, looks_like_date):
            raise
        numbers, _ = read_numbers(cells, decimal)
        if not (np.abs(numbers) < 1e7).all() or (numbers % 1).any():
            raise DataError(
                f"{fault} The first column is the index, so it must hold times or row numbers."
            ) from None
        return pd.Index(numbers.astype(np.int64))
    return to_index(*settle_times(stamps, table, options, error))
