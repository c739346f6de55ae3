"""Tables other than bars, from CSV or Parquet files."""

import csv
import io
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

import pandas as pd

from backtester import UsageError
from backtester.data.files.numbers import find_decimal, read_extra
from backtester.data.files.storage import Allowance, opening_bytes, read_parquet
from backtester.data.files.table import Table
from verify.toml_files import read_text


def read_table(path: Path, keys: Sequence[str], decimal: str | None) -> pd.DataFrame:
    """In a text file, the header is the first row that names a key. Keys and symbols stay text."""
    if opening_bytes(path).startswith(b"PAR1"):
        return read_parquet(path, Allowance())
    separator, rows = _rows_from_header(path, keys)
    spelling = {key.lower(): key for key in ("symbol", *keys)}
    header = [spelling.get(name.lower(), name) for name in rows[0][1]]
    body = {line: row for line, row in rows[1:] if any(row)}
    for line, row in body.items():
        if any(row[len(header) :]):
            raise UsageError(
                f"{path}, line {line}: there are {len(row)} cells where the table has "
                f"{len(header)} columns. Quote the cells that hold {separator!r}."
            )
    named = [dict(zip(header, row + [""] * len(header), strict=False)) for row in body.values()]
    frame = pd.DataFrame(named, columns=list(filter(None, dict.fromkeys(header))))
    table = Table(str(path), frame.copy(), "", True, list(body).__getitem__, separator == ",")
    others = [n for n, name in enumerate(frame) if name not in spelling.values()]
    mark = decimal or find_decimal(table, others, ())
    for n in others:
        frame[frame.columns[n]] = read_extra(table.cells(n), mark).to_pandas()
    return frame.mask(frame == "")


def _rows_from_header(path: Path, keys: Sequence[str]) -> tuple[str, list[tuple[int, list[str]]]]:
    """The separator, and each row with its line."""
    text, fault, wanted = read_text(path), None, {key.lower() for key in keys}
    for separator in ",;\t|":
        lines = io.StringIO(text, newline=None)
        # Strictly, since a quote left open would put later rows into an earlier one's text.
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            fault = fault or f"{path}, line {reader.line_num}: {error}. Check the quotes."
            continue
        if rows := list(dropwhile(lambda row: wanted.isdisjoint(map(str.lower, row[1])), rows)):
            return separator, rows
    raise UsageError(fault or f"{path} has no column {keys[0]!r}. Check its header row.")
