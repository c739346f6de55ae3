"""A table's cells as they were found, and errors that say where a cell is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from backtester.data.bar_table import Mask, Positions
from backtester.data.errors import DataError

Cells: TypeAlias = Any  # a pyarrow array; pyarrow ships no types


@dataclass
class Table:
    """Columns go by position. The levels of the index count as columns, after the others."""

    name: str  # for errors
    frame: pd.DataFrame
    symbol: str  # for bars that name none
    is_file: bool = True
    line_of: Callable[[int], int] | None = None  # set where every cell was read as text
    point_is_decimal: bool = False  # whether the format alone says what 1.234 means
    notes: list[str] = field(default_factory=list)
    unit: str = "line"  # what `line_of` counts
    has_header: bool = True  # if not, the headers are assumed
    _cells: dict[int, Cells] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return len(self.frame.columns)

    @property
    def headers(self) -> list[Any]:
        return [*self.frame.columns, *self.frame.index.names]

    def labels(self, at: int) -> "pd.Index[Any]":
        if at >= self.width:
            return self.frame.index.get_level_values(at - self.width)
        labels: pd.Index[Any] = pd.Index(self.frame.iloc[:, at].array, name=self.headers[at])
        return labels

    def cells(self, at: int) -> Cells:
        if at not in self._cells:
            column = self.frame.iloc[:, at] if at < self.width else pd.Series(self.labels(at))
            self._cells[at] = _to_arrow(column)
        return self._cells[at]

    def sample(self, at: int) -> list[str]:
        """The first filled cells, as text."""
        try:
            cells = self.cells(at)[:50].drop_null().to_pylist()
        except OverflowError:
            raise DataError(
                f"{self.name}: the column {self.headers[at]!r} has a time outside the years 1 to "
                "9999. Check the unit of its times, or write the file again."
            ) from None
        return [text for cell in cells if (text := str(cell).strip())]

    def is_mostly(self, at: int, test: Callable[[str], bool]) -> bool:
        sample = self.sample(at)
        return 2 * sum(map(test, sample)) > len(sample)

    def place(self, row: int) -> str:
        if self.line_of:
            return f"{self.unit} {self.line_of(int(row))}"
        return f"row {row + 1}" if self.is_file else f"row iloc[{row}]"

    def error(self, row: int, cause: str) -> DataError:
        return DataError(f"{self.name}, {self.place(row)}: {cause}")

    def note_skipped(self, rows: Positions, reason: str) -> None:
        if len(rows) == 1:
            self.notes.append(f"Skipped 1 row {reason} ({self.place(rows[0])}).")
        elif len(rows):
            self.notes.append(
                f"Skipped {len(rows):,} rows {reason} (first: {self.place(rows[0])})."
            )


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type))


def is_number(cells: Cells) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def to_mask(flags: Cells) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def _to_arrow(column: "pd.Series[Any]") -> Cells:
    """Convert a column to Arrow. Numbers and times keep their type, and all else becomes text."""
    try:
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.start_time
        elif column.dtype == np.float16:  # older pyarrow cannot cast it
            column = column.astype(float)
        cells = pa.array(column, from_pandas=True)
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_date(cells.type):
            return cells.cast(pa.timestamp("ms"))
        if pa.types.is_decimal(cells.type):
            # By way of text, which gives the nearest float.
            return cells.cast(pa.string()).cast(pa.float64())
        # Arrow would move a column of mixed offsets to the first one's zone.
        is_time = pa.types.is_timestamp(cells.type)
        if not (is_time and column.dtype == object):
            return cells if is_time or is_number(cells) else cells.cast(pa.string())
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        pass
    text = [str(cell).encode(errors="replace") for cell in column]
    return pa.array(text, pa.string(), mask=column.isna().to_numpy())


def counted(cause: str, count: int) -> str:
    """Add the number of bad rows to the cause and the remedy of the first."""
    if count == 1:
        return f"{cause} Only 1 row has this fault."
    return f"{cause} In all, {count:,} rows have this fault."


def refusal(table: Table, rows: Positions, cause: str) -> DataError:
    """Return the error for `rows`. `cause` describes the first of them."""
    message = counted(cause, len(rows))
    if len(rows) > 1:
        others = ", ".join(table.place(row) for row in rows[1:5])
        message += f" See also {others}{' and more' * (len(rows) > 5)}."
    return table.error(rows[0], message)
