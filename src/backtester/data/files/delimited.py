"""Split a text file into cells, remembering the line that each row came from."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from backtester.data.errors import DataError
from backtester.data.files.dialect import Dialect, count_values, find_dialect, split_line
from backtester.data.files.options import ReadOptions
from backtester.data.files.storage import to_utf8
from backtester.data.files.table import Table

_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n|$)")
_TOP_LINES = 100
_TOP_BYTES = 2**22
_MOST_RAGGED_ROWS = 100_000


def read_delimited(content: bytes, path: Path, symbol: str, options: ReadOptions) -> Table:
    notes: list[str] = []
    content = to_utf8(content, path, options.encoding, notes)
    top = list(islice(_LINE.finditer(content[:_TOP_BYTES]), _TOP_LINES))
    lines = [line[1].decode(errors="replace") for line in top]
    opening = "".join(lines).strip()
    if not opening:
        raise DataError(f"{path} is empty.")
    if re.match(r"{|\[\s*[\[{\]]|<(!doctype|html|\?xml)", opening, re.I):
        raise DataError(
            f"{path} is JSON or a web page, not a table: {opening[:80]!r}. "
            "Download it again as CSV."
        )
    dialect = find_dialect(lines, options)
    start = top[dialect.body - 1].end() if dialect.body else 0
    has_quotes = content.find(b'"', start) >= 0
    body = memoryview(content)[start:]
    cells = _split(body, dialect, has_quotes, path).combine_chunks()  # or both would be kept

    def line_of(row: int) -> int:
        breaks = (pc.count_substring(column[:row], "\n") for column in cells.columns)
        within = sum(pc.sum(counts).as_py() or 0 for counts in breaks) if has_quotes else 0
        return dialect.body + row + 1 + within

    if has_quotes and content.count(b'"', start) % 2 and len(cells):
        last = len(cells) - 1
        if any("\n" in column[last].as_py().strip() for column in cells.columns):
            raise DataError(f"{path}, line {line_of(last)}: a quote is never closed. Close it.")
    frame = cells.to_pandas(types_mapper=pd.ArrowDtype).set_axis(dialect.headers, axis=1)
    # Padding after the last separator is no column.
    while len(frame.columns) and not any(np.ravel(frame.columns[-1])):
        if pc.any(pc.not_equal(cells.column(len(frame.columns) - 1), "")).as_py():
            break
        frame = frame.iloc[:, :-1]
    # A writer of decimal commas has to quote them, or else use another separator.
    point_is_decimal = dialect.separator == "," and not re.search(rb'"\d+\.\d{3}"', body[:10_000])
    return Table(str(path), frame, symbol, True, line_of, point_is_decimal, notes + dialect.notes)


def _split(body: bytes | memoryview, dialect: Dialect, has_quotes: bool, path: Path) -> Any:
    """Every cell as text, with a row for every line, blank ones too."""
    names = [str(at) for at in range(len(dialect.headers))]
    separator = dialect.separator
    if not body:
        return pa.table({name: pa.array([], pa.string()) for name in names})
    if separator == " ":
        body = re.sub(rb"(?m)^ +| +(?=[ \r\n]|$)", b"", body)
    elif has_quotes:
        body = bytes(body).replace(f'{separator} "'.encode(), f'{separator}"'.encode())
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number] = row.text
        return "skip" if len(ragged) < _MOST_RAGGED_ROWS else "error"

    def read(handler: Any) -> Any:
        return csv.read_csv(
            pa.BufferReader(pa.py_buffer(body)),
            # Rows are numbered only when one thread reads them.
            csv.ReadOptions(column_names=names, use_threads=not handler, block_size=_TOP_BYTES),
            csv.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=False,
                newlines_in_values=has_quotes,
                invalid_row_handler=handler,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )

    try:
        return read(None)
    except pa.ArrowException:
        pass
    try:
        cells = read(set_aside)
    except pa.ArrowException as error:
        for number, text in ragged.items():
            _fitted(text, dialect, number, path)
        raise DataError(f"Cannot read {path} as a table: {str(error)[:200]}") from None
    rows = [_fitted(text, dialect, number, path) for number, text in ragged.items()]
    fitted = pa.table(list(zip(*rows, strict=True)), schema=cells.schema) if rows else cells[:0]
    places = np.array(list(ragged), np.intp) - 1
    places = np.concatenate([np.delete(np.arange(len(cells) + len(places)), places), places])
    return pa.concat_tables([cells, fitted]).take(np.argsort(places))


def _fitted(text: str, dialect: Dialect, number: int, path: Path) -> list[str]:
    """A caption may have any width. A bar may not, as its cells could have shifted."""
    cells, width = split_line(text, dialect.separator), len(dialect.headers)
    lacks = any(any(np.ravel(header)) for header in dialect.headers[len(cells) :])
    if (lacks or any(cells[width:])) and count_values(cells) > 2:
        raise DataError(
            f"{path}, line {dialect.body + number}: there are {len(cells)} cells where the table "
            f"has {width} columns. Complete the row, "
            f"or quote the cells that hold {dialect.separator!r}."
        )
    if "\n" in text.strip() and text.count('"') % 2:
        raise DataError(f"{path}, line {dialect.body + number}: a quote is never closed. Close it.")
    return (cells + [""] * width)[:width]
