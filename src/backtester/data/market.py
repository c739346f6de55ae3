"""A validated, immutable table of bars."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias, Unpack

import numpy as np
import pandas as pd

from backtester.core.errors import UsageTypeError
from backtester.core.paths import FilePath
from backtester.core.times import format_time, to_index
from backtester.data.bar_table import BarTable, Floats, Positions, standard_bar_table
from backtester.data.bar_times import BarLength, lengths_of, with_bar_times
from backtester.data.calendar import TradingCalendar
from backtester.data.errors import DataError, UnknownSymbolError
from backtester.data.files import ReadKeywords, ReadOptions, read_frame, read_path
from backtester.data.marks import Decimals, Marks
from backtester.data.polars_frames import PolarsTable, from_polars, is_polars, to_polars
from backtester.data.provenance import Provenance
from backtester.data.upcoming import with_upcoming_bars


class MarketData:
    """Validated, immutable bars for one or more symbols. `notes` says what was tidied.

    Args:
        frame: A long table (a time, a symbol, open, high, low, close and optionally volume), one
            symbol's bars, or a wide table with two levels of headers. Closes alone will do, also
            as a Series or as dates x symbols. Orders then fill at the next close. If it is a polars
            frame, signals are handed one too.
        keep_headers: Hand user code the table's own shape, rather than the standard headers.
        bar_length: A length such as "6h30min", or lengths by symbol, where the times do not show
            it.
        symbol: The name for bars that have none.
        columns: Headers or positions (from 1) by role, such as `{"close": "Last"}`.
        dayfirst: Whether 01/02/2024 is the first of February.
        date_format: A `strptime` format for the times.
        decimal: The decimal mark, "." or ",".
        encoding: The encoding of a text file.
        timezone: The market's time zone, for intraday times.
        stamps: "open" or "close": the end of an intraday bar that its time names.
        duplicates: "first" or "last": which of two rows for one bar to keep.
        adjust: Scale the prices to the adjusted close.
        negative_prices: Allow prices at or below zero, which only a Future may have.

    Raises:
        DataError: If the table is wrong or ambiguous. The message names the remedy.

    Example:
        >>> from backtester import MarketData
        >>> from backtester.data.synthetic import random_walk
        >>> MarketData(random_walk(5), symbol="AAA")
        <MarketData: AAA; 5 bars, 2015-01-05 to 2015-01-09>
    """

    def __init__(
        self,
        frame: pd.DataFrame | pd.Series | PolarsTable,
        *,
        keep_headers: bool = False,
        bar_length: BarLength | None = None,
        **options: Unpack[ReadKeywords],
    ) -> None:
        given = from_polars(frame)
        if isinstance(given, pd.Series):
            given = given.to_frame("close" if given.name is None else given.name)
        if not isinstance(given, pd.DataFrame):
            raise DataError(
                f"MarketData takes a pandas or polars DataFrame, not a {_kind(frame)}. "
                "For a file, use MarketData.from_csv(path) or MarketData.from_parquet(path)."
            )
        table = read_frame(given.copy(), ReadOptions.of(options))
        table = replace(table, provenance=replace(table.provenance, is_polars=is_polars(frame)))
        self._hold(with_bar_times(table.with_volumes_noted(), bar_length), keep_headers)

    @classmethod
    def from_csv(
        cls,
        path: FilePath,
        *,
        keep_headers: bool = False,
        bar_length: BarLength | None = None,
        **options: Unpack[ReadKeywords],
    ) -> Self:
        """Read a price file, or a folder of them. `from_parquet` is another name for this.

        The format is recognised from the file. Bars with no symbol are named after their file.

        Args:
            path: The file or folder.
            keep_headers: Hand user code the file's own headers, rather than the standard ones.
            bar_length: A length such as "6h30min", or lengths by symbol.
            **options: How to read the table, as for `MarketData`.

        Returns:
            The bars.

        Raises:
            DataError: If the file is unreadable, wrong or ambiguous.

        Example:
            >>> from backtester import MarketData
            >>> from backtester.data.synthetic import random_walk
            >>> random_walk(5).to_csv("AAA.csv", index=False)
            >>> MarketData.from_csv("AAA.csv").symbols
            ('AAA',)
        """
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise DataError(
                f"Expected the path of a file or folder, not this {type(path).__name__}. "
                "For a DataFrame, use MarketData(frame)."
            )
        table = read_path(Path(path), ReadOptions.of(options))
        provenance = replace(table.provenance, read_with={**options, "bar_length": bar_length})
        table = replace(table, provenance=provenance)
        return cls.of_bar_table(
            with_bar_times(table.with_volumes_noted(), bar_length), keep_headers
        )

    from_parquet = from_csv

    @classmethod
    def of_bar_table(cls, table: BarTable, keep_headers: bool = True) -> Self:
        """Internal: wrap bars that are already validated."""
        data = cls.__new__(cls)
        data._hold(table, keep_headers)
        return data

    def _hold(self, table: BarTable, keep_headers: bool) -> None:
        self._source, self._keep_headers = table, keep_headers
        self.by_symbol, self.timeline, self.zone = table.by_symbol, table.timeline, table.zone
        self.closes_only, self.fields = table.closes_only, table.fields
        self._panels: dict[str, Floats] = {}
        self.marks, self.opens, self.decimals = Marks(table), Marks(table, "open"), Decimals()

    @property
    def symbols(self) -> tuple[str, ...]:
        """The symbols, in alphabetical order."""
        return tuple(self.by_symbol)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was tidied or noticed when reading."""
        return self._source.provenance.notes

    def bars(self, symbol: str) -> pd.DataFrame:
        """Return all of one symbol's bars.

        Args:
            symbol: One of `symbols`.

        Returns:
            A frame of open, high, low, close and volume, indexed by time. Bars that have only
            closes give the last two.

        Raises:
            UnknownSymbolError: If there is no such symbol.
        """
        if symbol not in self.by_symbol:
            raise UnknownSymbolError(symbol, self.by_symbol)
        return self.window(symbol, 0, len(self.by_symbol[symbol].times))

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of the table that a signal function or `prepare` is handed, in pandas."""
        return self.bar_table.copy_frame()

    def __repr__(self) -> str:
        count = len(self.by_symbol)
        names = ", ".join(self.symbols) if count <= 5 else f"{count} symbols"
        span = f"{format_time(self.index[0])} to {format_time(self.index[-1])}"
        return f"<MarketData: {names}; {len(self.timeline):,} bars, {span}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves the caches behind.
        return self.of_bar_table, (self._source, self._keep_headers)

    # The rest serves the engine and the verifier, and is not public.

    def for_user_code(self) -> Any:
        """Return a copy of the table, in the library that it was passed in."""
        return to_polars(self.to_frame()) if self._source.provenance.is_polars else self.to_frame()

    @property
    def provenance(self) -> Provenance:
        return self._source.provenance

    @property
    def calendar(self) -> TradingCalendar | None:
        return self._source.calendar

    def on_calendar(self, name: str | None) -> "MarketData":
        """Return these bars with this exchange's calendar, or with none."""
        table, calendar = self._source, None
        if name is None and table.calendar is None:
            return self
        if name is not None:
            lengths = lengths_of(table)
            step = min(bars.length or lengths[s].nanos for s, bars in table.by_symbol.items())
            calendar = TradingCalendar.of(name, table, step)
        return self.of_bar_table(replace(table, calendar=calendar), self._keep_headers)

    def with_upcoming_bars(self) -> "MarketData":
        """Return the bars for code that gets the whole table: with those that are scheduled."""
        return self.of_bar_table(with_upcoming_bars(self.bar_table)) if self.calendar else self

    @cached_property
    def endings(self) -> list[frozenset[str]] | None:
        """For each time, the periods that end with its bar. Only a calendar can tell."""
        return self.calendar.endings(self.timeline, self.zone) if self.calendar else None

    @cached_property
    def index(self) -> pd.DatetimeIndex:
        return to_index(self.timeline, self.zone)

    @cached_property
    def bar_table(self) -> BarTable:
        return self._source if self._keep_headers else standard_bar_table(self._source, self.index)

    @property
    def read_with(self) -> dict[str, Any]:
        """The options with which `from_csv` gives these bars. Bars from a DataFrame have none."""
        options = self._source.provenance.read_with
        return {} if options is None else {**options, "keep_headers": self._keep_headers}

    @property
    def unlisted(self) -> frozenset[str]:
        """The symbols whose bars were all cut away."""
        return self._source.unlisted

    @property
    def is_daily(self) -> bool:
        return self._source.is_daily

    @property
    def hidden_headers(self) -> list[str]:
        """The source's own headers, if user code does not get to see them."""
        frame = self._source.frame
        names = [] if self._keep_headers else [*frame.columns, *frame.index.names]
        return [name for name in names if isinstance(name, str)]

    @cached_property
    def roster(self) -> list[tuple[str, ...]]:
        """For each time, the symbols that have a bar then."""
        if len(self.unbroken) == len(self.by_symbol):
            return [self.symbols] * len(self.timeline)
        times = np.concatenate([bars.times for bars in self.by_symbol.values()])
        sizes = [len(bars.times) for bars in self.by_symbol.values()]
        order = np.argsort(times, kind="stable")
        names = np.array(self.symbols, dtype=object).repeat(sizes)[order].tolist()
        ends = times[order].searchsorted(self.timeline, "right").tolist()
        groups = (tuple(names[start:end]) for start, end in zip([0, *ends], ends, strict=False))
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}
        return [shared.setdefault(group, group) for group in groups]

    @cached_property
    def unbroken(self) -> frozenset[str]:
        """The symbols that have a bar at every time."""
        return frozenset(s for s, t in self.by_symbol.items() if len(t.times) == len(self.timeline))

    @cached_property
    def overlaps(self) -> bool:
        """Whether some bar may open before another symbol's earlier bar has closed."""
        return any(bars.deadlines is not None for bars in self.by_symbol.values())

    @cached_property
    def longest_wait(self) -> int:
        """The longest time from a bar's deadline to its close, in nanoseconds."""
        timed = (t for t in self.by_symbol.values() if t.deadlines is not None)
        return max(int((t.times[1:] - t.deadlines[:-1]).max(initial=0)) for t in timed)  # type: ignore[index]

    @cached_property
    def sometimes_suspended(self) -> frozenset[str]:
        thin = (s for s, bars in self.by_symbol.items() if not bars.values["volume"].min() > 0)
        return frozenset(s for s in thin if self.by_symbol[s].suspended.any())

    @cached_property
    def columns(self) -> "pd.Index[str]":
        """The symbols, as the columns of a panel."""
        return pd.Index(self.symbols, name="symbol")

    @cached_property
    def listings(self) -> dict[str, int]:
        """The position in the timeline of each symbol's first bar."""
        return dict(zip(self.by_symbol, self._listing_ticks.tolist(), strict=True))

    @cached_property
    def _listing_ticks(self) -> Positions:
        return self.timeline.searchsorted([bars.times[0] for bars in self.by_symbol.values()])

    def listed(self, tick: int) -> Positions:
        """The columns of the symbols that have had a bar by this position in the timeline."""
        return (self._listing_ticks <= tick).nonzero()[0]

    def index_at(self, ticks: Positions) -> pd.DatetimeIndex:
        """Return these times as an index. It is a copy, so it cannot lead to later times."""
        index = self.index.take(ticks)  # which copies nothing when it takes everything
        return index.copy(deep=True) if len(ticks) == len(self.timeline) else index

    def window(self, symbol: str, start: int, stop: int) -> pd.DataFrame:
        bars = self.by_symbol[symbol]
        values = np.array([bars.values[field][start:stop] for field in self.fields]).T
        if symbol in self.unbroken:
            ticks = np.arange(start, stop)
        else:
            ticks = self.timeline.searchsorted(bars.times[start:stop])
        return pd.DataFrame(values, self.index_at(ticks), _own(self._headers), copy=False)

    @cached_property
    def _headers(self) -> "pd.Index[str]":
        return pd.Index(self.fields)

    def columns_at(self, listed: Positions) -> "pd.Index[str]":
        """Return these of the `columns`, as headers that user code may change."""
        are_all = len(listed) == len(self.by_symbol)
        return _own(self.columns) if are_all else self.columns.take(listed)

    def panel(self, field: str) -> Floats:
        """Times x symbols, NaN where there is no bar."""
        if field not in self._panels:
            panel = np.empty((len(self.by_symbol), len(self.timeline)))
            for row, (symbol, bars) in zip(panel, self.by_symbol.items(), strict=True):
                if symbol in self.unbroken:
                    row[:] = bars.values[field]
                else:
                    row[:] = np.nan
                    row[self.timeline.searchsorted(bars.times)] = bars.values[field]
            self._panels[field] = panel.T
        return self._panels[field]

    def until(self, time: int) -> "MarketData":
        if time >= self.timeline[-1]:
            return self
        return self.of_bar_table(self._source.until(time), self._keep_headers)


DataLike: TypeAlias = MarketData | pd.DataFrame | pd.Series | PolarsTable | FilePath


def as_market_data(data: DataLike, keep_headers: bool = False, futures: bool = False) -> MarketData:
    """Load a path or a DataFrame. User code gets a DataFrame in the shape that was passed."""
    if isinstance(data, MarketData):
        return MarketData.of_bar_table(data._source) if keep_headers else data
    if isinstance(data, pd.DataFrame | pd.Series) or is_polars(data):
        return MarketData(data, keep_headers=True, negative_prices=futures)
    if isinstance(data, str | os.PathLike):
        return MarketData.from_csv(Path(data), keep_headers=keep_headers, negative_prices=futures)
    raise UsageTypeError(f"data must be a path, a DataFrame or MarketData, not a {_kind(data)}.")


def _own(headers: "pd.Index[str]") -> "pd.Index[str]":
    """Return headers for one frame. A view shares the table by which pandas looks a name up."""
    # Before pandas 3, headers are objects that `columns.values[0] = ...` overwrites.
    return headers.copy(deep=True) if isinstance(headers.dtype, np.dtype) else headers.view()


def _kind(value: object) -> str:
    """Name a value's type, with its library if that is not Python itself."""
    library = type(value).__module__.partition(".")[0]
    return f"{library} {type(value).__name__}".removeprefix("builtins ")
