"""A DataFrame as user code sees it, and where each symbol's bars sit in it."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from backtester.core.times import DAY, END_OF_TIME, Nanos
from backtester.data.calendar import TradingCalendar
from backtester.data.provenance import UNKNOWN_PROVENANCE, Provenance

PRICES = ("open", "high", "low", "close")
FIELDS = (*PRICES, "volume")

Floats: TypeAlias = NDArray[np.float64]
Positions: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class SymbolBars:
    """One symbol's bars, in time order."""

    times: Nanos
    values: Mapping[str, Floats]  # by field
    rows: Positions  # each bar's row in the frame
    columns: Mapping[str, int]  # each field's column in the frame
    resumes: bool = False  # later bars were cut away, so its last bar is no delisting
    # These three come from the whole table, since a few bars may not show them.
    reports_volume: bool = False
    length: int = 0  # nanoseconds in its longest bar, or zero if that was not needed
    # For each bar, the last time at which an order is in time for the next one's open. None
    # where no bars overlap, and so every order is in time.
    deadlines: Nanos | None = None

    @property
    def closes_only(self) -> bool:
        """Whether the table gives only the close. The other three prices then equal it.

        So the next open, at which orders fill, is the next close.
        """
        return self.columns.keys() & {*PRICES} == {"close"} and "open" in self.values

    def with_values(self, values: Mapping[str, Floats]) -> "SymbolBars":
        merged = {**self.values, **values}
        if self.closes_only:
            merged |= dict.fromkeys(PRICES, merged["close"])
        return replace(self, values=merged)

    @cached_property
    def suspended(self) -> Mask:
        """The bars on which nothing traded: they have no volume, and the price did not move."""
        is_flat = self.values["high"] == self.values["low"]
        if self.closes_only:
            is_flat = np.diff(self.values["close"], prepend=np.nan) == 0
        return np.asarray(is_flat & ~(self.values["volume"] > 0) & self.reports_volume)

    @cached_property
    def lift(self) -> float:
        """What to add to a future's prices before taking ratios. Zero if all are above zero.

        It puts the lowest price as far above zero as the highest is above the lowest.
        """
        if not self.values.keys() >= {*PRICES} or not (lowest := self.values["low"].min()) <= 0:
            return 0.0
        return float((self.values["high"].max() - lowest or 1) - lowest)

    def count_until(self, time: int) -> int:
        return int(self.times.searchsorted(time, "right"))

    def part(self, bars: slice | Mask, rows: Positions, is_cut_short: bool) -> "SymbolBars":
        """Return some of the bars. `rows` are their positions in the new frame."""
        values = {field: column[bars] for field, column in self.values.items()}
        deadlines = None if self.deadlines is None else self.deadlines[bars]
        kept = self.columns, self.resumes or is_cut_short, self.reports_volume, self.length
        return SymbolBars(self.times[bars], values, rows, *kept, deadlines)


@dataclass(frozen=True, eq=False)
class BarTable:
    """The user's DataFrame together with each symbol's bars as arrays.

    Cutting and rewriting are done here, so that the two never disagree.
    """

    frame: pd.DataFrame
    times: Nanos  # of each row of the frame
    labels: "pd.Index[Any]"  # each row's time, as written in the frame
    zone: tzinfo | None
    by_symbol: Mapping[str, SymbolBars]  # by symbol, sorted
    extras: tuple[int, ...] = ()  # columns that hold no time, symbol or field
    provenance: Provenance = UNKNOWN_PROVENANCE
    unlisted: frozenset[str] = frozenset()  # symbols whose bars were all cut away
    # Of the whole table, since a few bars may not show what kind they are.
    uncut_bar_length: int = 0
    uncut_is_intraday: bool = False
    was_in_time_order: bool = False  # if so, a part of it is too, and needs no check
    is_pieced: bool = False  # the frame's columns are separate arrays, as after `rewritten`
    calendar: TradingCalendar | None = None  # the run's, which `Settings.applied_to` puts here

    @property
    def is_universe(self) -> bool:
        """Whether the uncut table has several symbols, even if only one has listed so far."""
        return len(self.by_symbol) + len(self.unlisted) > 1

    @property
    def closes_only(self) -> bool:
        """The reader refuses a table in which only some symbols have whole bars."""
        return any(bars.closes_only for bars in islice(self.by_symbol.values(), 1))

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that user code may read."""
        return ("close", "volume") if self.closes_only else FIELDS

    @cached_property
    def timeline(self) -> Nanos:
        """Every time at which some symbol has a bar."""
        times = [bars.times for bars in self.by_symbol.values()]
        if all(np.array_equal(times[0], other) for other in times[1:]):
            return times[0]
        return np.unique(np.concatenate(times))

    @cached_property
    def bar_length(self) -> int:
        """The length of the shortest bars, in nanoseconds."""
        if known := min(bars.length for bars in self.by_symbol.values()):
            return known
        if self.uncut_bar_length or len(self.timeline) < 2:
            return self.uncut_bar_length
        return int(np.diff(self.timeline).min())

    @cached_property
    def is_daily(self) -> bool:
        """Whether the bars are daily or longer."""
        return not self.uncut_is_intraday and self.zone is None and not (self.timeline % DAY).any()

    def with_volumes_noted(self) -> "BarTable":
        by_symbol = {
            symbol: replace(bars, reports_volume=bool((bars.values["volume"] > 0).any()))
            for symbol, bars in self.by_symbol.items()
        }
        return replace(self, by_symbol=by_symbol)

    def rows_of(self, bars: SymbolBars) -> slice | Positions:
        """Return a symbol's rows. If they are the whole frame, a slice avoids a copy."""
        is_whole = len(bars.rows) == len(self.times) and self._is_in_time_order
        return slice(None) if is_whole else bars.rows

    def copy_frame(self) -> pd.DataFrame:
        """A frame that user code may change, sharing no memory with any longer table."""
        # `DataFrame.copy` would copy separate columns three times, as it also consolidates them.
        frame = self._frame_of(self._columns, copy=True) if self.is_pieced else self.frame.copy()
        frame.index = frame.index.copy(deep=True)
        frame.columns = frame.columns.copy(deep=True)
        return frame

    def until(self, time: int) -> "BarTable":
        """Return the rows up to and including `time`, whatever their order."""
        return self.between(-END_OF_TIME, time)

    def between(self, first: int, last: int) -> "BarTable":
        """Return the rows from the time `first` to the time `last`, both included."""
        if not self._is_in_time_order:
            return self.select((self.times >= first) & (self.times <= last))
        rows = slice(
            int(self.times.searchsorted(first)), int(self.times.searchsorted(last, "right"))
        )
        if rows.stop - rows.start == len(self.times):
            return self
        by_symbol = {}
        for symbol, bars in self.by_symbol.items():
            own = slice(bars.times.searchsorted(first) if rows.start else 0, bars.count_until(last))
            if own.stop > own.start:
                moved = bars.rows[own] - rows.start if rows.start else bars.rows[own]
                by_symbol[symbol] = bars.part(own, moved, own.stop < len(bars.times))
        return self._part(rows, by_symbol)

    @cached_property
    def _is_in_time_order(self) -> bool:
        times = self.times
        return len(times) > 0 and (self.was_in_time_order or bool((times[1:] >= times[:-1]).all()))

    def select(self, kept: Mask) -> "BarTable":
        """Return only the rows in `kept`. An index of 0, 1, 2, ... is renumbered."""
        if kept.all():
            return self
        by_symbol, new_row = {}, None
        for symbol, bars in self.by_symbol.items():
            own = self.rows_of(bars)
            if not (has := kept[own]).any():
                continue
            if isinstance(own, slice):
                rows = np.arange(np.count_nonzero(has))
            else:
                new_row = np.cumsum(kept) - 1 if new_row is None else new_row
                rows = new_row[own[has]]
            by_symbol[symbol] = bars.part(_as_slice(has), rows, not has[-1])
        return self._part(_as_slice(kept), by_symbol)

    def _part(self, rows: slice | Mask, by_symbol: Mapping[str, SymbolBars]) -> "BarTable":
        frame = self.frame.iloc[rows]
        if self.frame.index.equals(pd.RangeIndex(len(self.frame))):
            frame.index = pd.RangeIndex(len(frame), name=self.frame.index.name)
        return replace(
            self,
            frame=frame,
            times=self.times[rows],
            labels=self.labels[rows],
            by_symbol=by_symbol,
            uncut_bar_length=self.bar_length,
            uncut_is_intraday=not self.is_daily,
            was_in_time_order=self._is_in_time_order,
            unlisted=self.unlisted | (self.by_symbol.keys() - by_symbol.keys()),
        )

    def rewritten(self, values: Mapping[str, Mapping[str, Floats]]) -> "BarTable":
        """The same rows with other numbers, given by symbol and field."""
        by_symbol = dict(self.by_symbol)
        columns: dict[int, Any] = {}
        edits: dict[int, list[tuple[Positions, Floats]]] = {}
        for symbol, fields in values.items():
            old = by_symbol[symbol]
            by_symbol[symbol] = old.with_values(fields)
            for field in fields.keys() & old.columns.keys():
                new, at = fields[field], old.columns[field]
                if at in self._verbatim and not np.isnan(new).any():
                    columns[at] = new
                elif (changed := (new != old.values[field]) & ~np.isnan(new)).any():
                    bars = _as_slice(changed)
                    edits.setdefault(at, []).append((old.rows[bars], new[bars]))
        for at, parts in edits.items():
            joined = (np.concatenate(part) for part in zip(*parts, strict=True))
            columns[at] = _with_cells(self._columns[at], *(parts[0] if len(parts) == 1 else joined))
        if type(self.frame) is pd.DataFrame:  # built at once, which is several times quicker
            frame = self._frame_of({**self._columns, **columns}, copy=False)
            return replace(self, frame=frame, by_symbol=by_symbol, is_pieced=True)
        frame = self.frame.copy(deep=False)
        for at, column in columns.items():
            frame.isetitem(at, column)
        return replace(self, frame=frame, by_symbol=by_symbol)

    def _frame_of(self, columns: Mapping[int, Any], copy: bool) -> pd.DataFrame:
        frame = pd.DataFrame(dict(columns), index=self.frame.index, copy=copy)
        frame.columns, frame.attrs = self.frame.columns, deepcopy(self.frame.attrs)
        return frame

    @cached_property
    def _columns(self) -> "dict[int, pd.Series[Any]]":
        return {at: column for at, (_, column) in enumerate(self.frame.items())}

    @cached_property
    def _verbatim(self) -> frozenset[int]:
        """The positions of the columns that equal one symbol's field exactly."""
        return frozenset(
            at
            for bars in self.by_symbol.values()
            if isinstance(self.rows_of(bars), slice)
            for field, at in bars.columns.items()
            if self._columns[at].dtype == np.float64
            and np.array_equal(self._columns[at].to_numpy(), bars.values[field])
        )


def _as_slice(kept: Mask) -> slice | Mask:
    """Return the mask as a slice if possible, which copies nothing and keeps an index's freq."""
    count = np.count_nonzero(kept)
    first = int(kept.argmax()) if count else 0
    return slice(first, first + count) if kept[first : first + count].all() else kept


def _with_cells(column: "pd.Series[Any]", rows: Positions, numbers: Floats) -> Any:
    """Return the column with these rows replaced. A wider dtype would change other results."""
    cells: Any = numbers
    if pd.api.types.is_integer_dtype(column):
        largest = 2 ** (8 * column.dtype.itemsize - 1)  # type: ignore[union-attr]
        cells = np.minimum(np.ceil(numbers), largest * 0.999).round()
    elif not pd.api.types.is_numeric_dtype(column):
        cells = [type(column.iloc[rows[0]])(repr(number)) for number in numbers.tolist()]
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu":
        plain = column.to_numpy(copy=True)
        plain[rows] = cells
        return plain
    edited = column.copy()
    edited.iloc[rows] = pd.array(cells, dtype=column.dtype)
    return edited


def standard_bar_table(table: BarTable, index: pd.DatetimeIndex) -> BarTable:
    """The same bars under the standard headers, in time order. `index` is the timeline."""
    by_symbol = list(table.by_symbol.values())
    times = np.concatenate([bars.times for bars in by_symbol])
    sizes = [len(bars.times) for bars in by_symbol]
    order = np.argsort(times, kind="stable")
    stamps = index[table.timeline.searchsorted(times[order])]
    columns: dict[str, Any] = {"timestamp": stamps}
    if table.is_universe:
        columns["symbol"] = pd.Index(list(table.by_symbol)).repeat(sizes)[order]
    for field in table.fields:
        columns[field] = np.concatenate([bars.values[field] for bars in by_symbol])[order]
    row_of = np.empty_like(order)
    row_of[order] = np.arange(len(order))
    positions = {field: list(columns).index(field) for field in table.fields}
    placed = {
        symbol: replace(bars, rows=rows, columns=positions)
        for (symbol, bars), rows in zip(
            table.by_symbol.items(), np.split(row_of, np.cumsum(sizes)[:-1]), strict=True
        )
    }
    frame = pd.DataFrame(columns)
    return replace(
        table, frame=frame, times=times[order], labels=stamps, by_symbol=placed, extras=()
    )
