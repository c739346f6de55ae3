"""Read a file of any format into a Table. The content says which format it is, not the name."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa

from backtester.data.errors import DataError
from backtester.data.files.delimited import read_delimited, to_frame
from backtester.data.files.dialect import TOP_LINES, Dialect, Heading, Rows, dialect_of_rows
from backtester.data.files.headers import count_roles
from backtester.data.files.json_rows import json_within, read_json
from backtester.data.files.options import ReadOptions
from backtester.data.files.storage import (
    SUFFIXES,
    SizeBudget,
    is_utf8,
    read_arrow,
    read_bytes,
    to_utf8,
)
from backtester.data.files.table import Table
from backtester.data.files.workbooks import is_workbook, read_workbook


def read_cells(
    path: Path, options: ReadOptions, budget: SizeBudget, heading: Heading | None = None
) -> Table:
    """Read one file's cells, without interpreting them. Without `heading`, it holds bars."""
    name = Path(path.name)
    while name.suffix.lower() in SUFFIXES:  # BRK.B.csv.gz holds BRK.B
        name = Path(name.stem)
    if (frame := read_arrow(path, budget)) is not None:
        return Table(str(path), frame, name.name)
    notes: list[str] = []
    keys = None
    if is_workbook(path):
        rows = read_workbook(path, budget, lambda top: _holds_table(top, heading), notes)
    else:
        content = read_content(path, options, budget, heading, notes)
        if (document := json_within(content)) is None:
            return read_delimited(content, path, name.name, options, heading, notes)
        keys, rows = read_json(document, path, budget, notes, heading)
    width = max(map(len, rows))
    budget.spend(8 * width * len(rows), path)
    rows = [row + [""] * (width - len(row)) for row in rows]
    if keys is None:
        dialect = dialect_of_rows(rows[:TOP_LINES], options, heading)
    else:
        dialect = Dialect("", pd.Index([key.strip() for key in keys]), 0, [])
    columns = [[row[at] for row in rows[dialect.body :]] for at in range(width)]
    cells = pa.table({str(at): pa.array(column, pa.string()) for at, column in enumerate(columns)})
    return Table(
        str(path),
        to_frame(cells, dialect),
        name.name,
        line_of=lambda row: dialect.body + row + 1,
        point_is_decimal=True,
        notes=notes + dialect.notes,
        unit="row",
        has_header=dialect.has_header,
    )


def read_content(
    path: Path,
    options: ReadOptions,
    budget: SizeBudget,
    heading: Heading | None,
    notes: list[str],
) -> bytes:
    """Return a text file's content, unpacked and as UTF-8."""
    content = read_bytes(path, budget)
    # One --encoding serves all of a command's files, of which only the prices may need it.
    encoding = None if heading and is_utf8(content) else options.encoding
    content = to_utf8(content, path, encoding, notes, not (heading and heading.is_list))
    if not re.search(rb"\S", content):
        raise DataError(f"{path} is empty.")
    return content


def _holds_table(top: Rows, heading: Heading | None) -> bool:
    if heading is None:
        return any(count_roles(row) > 2 for row in top)
    return heading.is_list or any(map(heading.count, top))
