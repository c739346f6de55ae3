"""Split a text file into cells, remembering the line that each row came from."""

import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from backtester.data.errors import DataError
from backtester.data.files.dialect import (
    TOP_LINES,
    Dialect,
    Heading,
    count_values,
    find_dialect,
    split_line,
)
from backtester.data.files.options import ReadOptions
from backtester.data.files.stamps import looks_like_date
from backtester.data.files.table import Table

_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n|$)")
_TOP_BYTES = 2**22
_MOST_RAGGED_ROWS = 100_000
_MOST_LISTED = 200  # cells in a row of a list


def read_delimited(
    content: bytes,
    path: Path,
    symbol: str,
    options: ReadOptions,
    heading: Heading | None,
    notes: list[str],
) -> Table:
    """Split UTF-8 `content` into a Table. Without `heading`, it is taken to hold bars."""
    content = content.removesuffix(b"\x1a")  # old programs end a file with it
    top = list(islice(_LINE.finditer(content[:_TOP_BYTES]), TOP_LINES))
    lines = [line[1].decode(errors="replace") for line in top]
    opening = "".join(lines).strip()
    if re.match(r"<(!doctype|html|\?xml)", opening, re.I):
        raise DataError(
            f"{path} is a web page, not a table: {opening[:80]!r}. Download it again as CSV."
        )
    dialect = find_dialect(lines, options, heading)
    start = top[dialect.body - 1].end() if dialect.body else 0
    has_quotes = content.find(b'"', start) >= 0
    body = memoryview(content)[start:]
    if heading and heading.is_list:
        dialect = _widened(dialect, bytes(body))
    if heading and has_quotes:
        _require_closed_quotes(body, dialect, path)
    cells = _split(body, dialect, has_quotes, path, not heading).combine_chunks()
    if not heading and has_quotes and _may_have_open_quote(content, start, len(cells)):
        _require_closed_quotes(body, dialect, path)

    def line_of(row: int) -> int:
        breaks = (pc.count_substring(column[:row], "\n") for column in cells.columns)
        within = sum(pc.sum(counts).as_py() or 0 for counts in breaks) if has_quotes else 0
        return dialect.body + row + 1 + within

    # A writer of decimal commas has to quote them, or else use another separator.
    point_is_decimal = dialect.separator == "," and not re.search(rb'"\d+\.\d{3}"', body[:10_000])
    return Table(
        str(path),
        to_frame(cells, dialect),
        symbol,
        line_of=line_of,
        point_is_decimal=point_is_decimal,
        notes=notes + dialect.notes,
        has_header=dialect.has_header,
    )


def to_frame(cells: Any, dialect: Dialect) -> pd.DataFrame:
    """Return the text cells under their headers, without empty columns at the end."""
    headers = dialect.headers
    if cells.num_columns > len(headers):
        headers = headers.append(pd.Index([""] * (cells.num_columns - len(headers))))
    frame: pd.DataFrame = cells.to_pandas(types_mapper=pd.ArrowDtype).set_axis(headers, axis=1)
    while len(frame.columns) and not any(np.ravel(frame.columns[-1])):
        if pc.any(pc.not_equal(cells.column(len(frame.columns) - 1), "")).as_py():
            break
        frame = frame.iloc[:, :-1]
    return frame


def _widened(dialect: Dialect, body: bytes) -> Dialect:
    """Return the dialect with a column for every cell of the longest row."""
    marks = max((line.count(dialect.separator.encode()) for line in body.splitlines()), default=0)
    extra = min(marks + 1, _MOST_LISTED) - len(dialect.headers)
    return replace(dialect, headers=pd.Index([*dialect.headers, *[""] * extra]))


def _may_have_open_quote(content: bytes, start: int, rows: int) -> bool:
    """Test cheaply for an unclosed quote, to spare a large file the full search."""
    lines = max(content.count(b"\n", start), content.count(b"\r", start))
    return lines + (content[-1:] not in b"\r\n") > rows or bool(content.count(b'"', start) % 2)


def _require_closed_quotes(body: memoryview, dialect: Dialect, path: Path) -> None:
    """Raise DataError for an unclosed quote, which would swallow the rows after it."""
    mark = re.escape(dialect.separator).encode()
    quoted = rb'(?<![^%b\r\n]) *"((?:[^"]++|"")*+)("( *(?![^%b\r\n]))?)?' % (mark, mark)
    for cell in re.finditer(quoted, body):
        if cell[2] is None or (cell[3] is None and re.search(rb"[\r\n]", cell[1])):
            line = dialect.body + len((bytes(body[: cell.start()]) + b".").splitlines())
            raise DataError(f"{path}, line {line}: a quote is never closed. Check the quotes.")


def _split(
    body: bytes | memoryview, dialect: Dialect, has_quotes: bool, path: Path, has_bars: bool
) -> Any:
    """Return every cell as text, with a row for every line, blank ones too."""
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
        _fitted(ragged, dialect, path, has_bars)
        raise DataError(f"Cannot read {path} as a table: {str(error)[:200]}") from None
    rows = _fitted(ragged, dialect, path, has_bars)
    fitted = pa.table(list(zip(*rows, strict=True)), schema=cells.schema) if rows else cells[:0]
    places = np.array(list(ragged), np.intp) - 1
    places = np.concatenate([np.delete(np.arange(len(cells) + len(places)), places), places])
    return pa.concat_tables([cells, fitted]).take(np.argsort(places))


def _fitted(
    ragged: dict[int, str], dialect: Dialect, path: Path, has_bars: bool
) -> list[list[str]]:
    """Pad or trim these rows, given by their number, to the table's width."""
    width = len(dialect.headers)
    rows = {number: split_line(text, dialect.separator) for number, text in ragged.items()}
    if wrong := [
        number for number, cells in rows.items() if _has_shifted(cells, dialect, has_bars)
    ]:
        count = f" There are {len(wrong):,} such rows." * (len(wrong) > 1)
        raise DataError(
            f"{path}, line {dialect.body + wrong[0]}: there are {len(rows[wrong[0]])} cells where "
            f"the table has {width} columns. Complete the row, "
            f"or quote the cells that hold {dialect.separator!r}.{count}"
        )
    return [(cells + [""] * width)[:width] for cells in rows.values()]


def _has_shifted(cells: list[str], dialect: Dialect, has_bars: bool) -> bool:
    """Return whether a row of the wrong width must be refused, as its cells may have shifted.

    A caption among bars may have any width, but a bar may not. In other tables a row may leave out
    its last cells, but may not have extra ones.
    """
    lacks = any(any(np.ravel(header)) for header in dialect.headers[len(cells) :])
    is_bar = has_bars and count_values(cells) > 2
    has_surplus = any(cells[len(dialect.headers) :])
    return (lacks and is_bar) or (
        has_surplus and (is_bar or not has_bars or looks_like_date(cells[0]))
    )
