"""Published tables, such as news, from the command line."""

import csv
import io
from itertools import dropwhile
from pathlib import Path

import pandas as pd

from backtester import Published, UsageError
from backtester.data.files.numbers import find_decimal, read_extra
from backtester.data.files.storage import Allowance, opening_bytes, read_parquet
from backtester.data.files.table import Table
from verify.cli.options import assignment
from verify.toml_files import read_text


def read_tables(texts: list[str] | None, decimal: str | None = None) -> dict[str, Published]:
    tables = {}
    for name, place in (assignment(text, "--table") for text in texts or ()):
        file, _, column = place.rpartition(":")
        if not (file and column) or name in tables:
            raise UsageError(
                "--table takes NAME=FILE:COLUMN, once for each name, where the column says when "
                f"a row became public. For example news=news.csv:published, not {name}={place}."
            )
        path = Path(file).expanduser()
        is_parquet = opening_bytes(path).startswith(b"PAR1")
        frame = read_parquet(path, Allowance()) if is_parquet else _read_csv(path, column, decimal)
        tables[name] = Published(frame, column)
    return tables


def _read_csv(path: Path, at: str, decimal: str | None) -> pd.DataFrame:
    """The header is the first row that names the column `at`. Symbols stay text."""
    separator, rows = _rows_from_header(path, at)
    spelling = {at.lower(): at, "symbol": "symbol"}
    header = [spelling.get(name.lower(), name) for name in rows[0][1]]
    body = {line: row for line, row in rows[1:] if any(row)}
    for line, row in body.items():
        if any(row[len(header) :]):
            raise UsageError(
                f"{path}, line {line}: there are {len(row)} cells where the table has "
                f"{len(header)} columns. Quote the cells that hold {separator!r}."
            )
    named = [dict(zip(header, row, strict=False)) for row in body.values()]
    frame = pd.DataFrame(named, columns=list(filter(None, dict.fromkeys(header)))).fillna("")
    table = Table(str(path), frame.copy(), "", True, list(body).__getitem__, separator == ",")
    others = [n for n, name in enumerate(frame) if name not in spelling.values()]
    mark = decimal or find_decimal(table, others, ())
    for n in others:
        frame[frame.columns[n]] = read_extra(table.cells(n), mark).to_pandas()
    return frame.mask(frame == "")


def _rows_from_header(path: Path, at: str) -> tuple[str, list[tuple[int, list[str]]]]:
    """The separator, and each row with its line."""
    text, fault = read_text(path), None
    for separator in ",;\t|":
        lines = io.StringIO(text, newline=None)
        # Strictly, since a quote left open would put later rows into an earlier one's text.
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            fault = fault or f"{path}, line {reader.line_num}: {error}. Check the quotes."
            continue
        if rows := list(dropwhile(lambda row: at.lower() not in map(str.lower, row[1]), rows)):
            return separator, rows
    raise UsageError(fault or f"{path} has no column {at!r}. Name the one with each row's time.")
