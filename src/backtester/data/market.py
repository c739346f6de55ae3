"""A validated, immutable table of bars."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from backtester.data.errors import DataError, UnknownSymbolError
from backtester.data.files import is_parquet, read_file
from backtester.data.frames import read_frame
from backtester.data.sheet import FIELDS, Floats, Sheet, standard_sheet
from backtester.errors import UsageTypeError
from backtester.times import spell_time, to_index

FilePath: TypeAlias = str | os.PathLike[str]
UNNAMED = "ASSET"


class MarketData:
    """Bars for one or more symbols.

    `frame` is a long table (a time, a symbol, open, high, low, close, optional volume) or one
    symbol's bars, which `symbol` then names. With `keep_headers`, user code is handed the table
    in its own shape rather than under the standard headers.
    """

    def __init__(
        self, frame: pd.DataFrame, *, symbol: str | None = None, keep_headers: bool = False
    ) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise DataError(
                f"MarketData takes a DataFrame, not a {type(frame).__name__}. "
                "For a file, use MarketData.from_csv(path) or MarketData.from_parquet(path)."
            )
        self._hold(read_frame(frame.copy(), "The table", symbol or UNNAMED), keep_headers)

    @classmethod
    def from_csv(
        cls, path: FilePath, *, symbol: str | None = None, keep_headers: bool = False
    ) -> Self:
        """Read a CSV file. One without a symbol column is named after the file."""
        return cls._from_file(Path(path), False, symbol, keep_headers)

    @classmethod
    def from_parquet(
        cls, path: FilePath, *, symbol: str | None = None, keep_headers: bool = False
    ) -> Self:
        """Read a Parquet file. One without a symbol column is named after the file."""
        return cls._from_file(Path(path), True, symbol, keep_headers)

    @classmethod
    def _from_file(cls, path: Path, parquet: bool, symbol: str | None, keep_headers: bool) -> Self:
        frame = read_file(path, parquet)
        sheet = read_frame(frame, str(path), symbol or path.stem)
        if keep_headers and not isinstance(frame.index, pd.DatetimeIndex):
            stamps = to_index(sheet.times, sheet.zone).rename(sheet.labels.name)
            frame = frame.drop(columns=stamps.name, errors="ignore").set_axis(stamps)
            sheet = read_frame(frame.sort_index(kind="stable"), str(path), symbol or path.stem)
        return cls.of_sheet(sheet, keep_headers)

    @classmethod
    def of_sheet(cls, sheet: Sheet, keep_headers: bool = True) -> Self:
        """Internal: wrap bars that are already validated."""
        data = cls.__new__(cls)
        data._hold(sheet, keep_headers)
        return data

    def _hold(self, sheet: Sheet, keep_headers: bool) -> None:
        self._source, self._keep_headers = sheet, keep_headers
        self.tracks, self.timeline, self.zone = sheet.tracks, sheet.timeline, sheet.zone
        self._panels: dict[str, Floats] = {}

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(self.tracks)

    def bars(self, symbol: str) -> pd.DataFrame:
        """All of one symbol's bars, indexed by time."""
        if symbol not in self.tracks:
            raise UnknownSymbolError(symbol, self.tracks)
        return self.window(symbol, 0, len(self.tracks[symbol].times))

    def to_frame(self) -> pd.DataFrame:
        """A copy of the table that a signal or `prepare` is handed."""
        return self.sheet.copy_frame()

    def __repr__(self) -> str:
        names = ", ".join(self.symbols) if len(self.tracks) <= 5 else f"{len(self.tracks)} symbols"
        span = f"{spell_time(self.index[0])} to {spell_time(self.index[-1])}"
        return f"<MarketData: {names}; {len(self.timeline):,} bars, {span}>"

    # The rest serves the engine and the verifier, and is not public.

    @cached_property
    def index(self) -> pd.DatetimeIndex:
        return to_index(self.timeline, self.zone)

    @cached_property
    def sheet(self) -> Sheet:
        return self._source if self._keep_headers else standard_sheet(self._source, self.index)

    @property
    def hidden_headers(self) -> list[str]:
        """The source's own headers, if user code does not get to see them."""
        frame = self._source.frame
        names = [] if self._keep_headers else [*frame.columns, *frame.index.names]
        return [name for name in names if isinstance(name, str)]

    @cached_property
    def roster(self) -> list[tuple[str, ...]]:
        """For each time, the symbols that have a bar then."""
        times = np.concatenate([track.times for track in self.tracks.values()])
        if len(times) == len(self.timeline) * len(self.tracks):
            return [self.symbols] * len(self.timeline)
        sizes = [len(track.times) for track in self.tracks.values()]
        order = np.argsort(times, kind="stable")
        names = np.array(self.symbols, dtype=object).repeat(sizes)[order].tolist()
        ends = times[order].searchsorted(self.timeline, "right").tolist()
        groups = (tuple(names[start:end]) for start, end in zip([0, *ends], ends, strict=False))
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}
        return [shared.setdefault(group, group) for group in groups]

    def window(self, symbol: str, start: int, stop: int) -> pd.DataFrame:
        track = self.tracks[symbol]
        values = np.array([track.values[field][start:stop] for field in FIELDS]).T
        index = to_index(track.times[start:stop], self.zone)
        return pd.DataFrame(values, index=index, columns=_FIELD_INDEX.copy(), copy=False)

    def panel(self, field: str) -> Floats:
        """Times x symbols, NaN where there is no bar."""
        if field not in self._panels:
            panel = np.full((len(self.timeline), len(self.tracks)), np.nan)
            for column, track in enumerate(self.tracks.values()):
                panel[self.timeline.searchsorted(track.times), column] = track.values[field]
            self._panels[field] = panel
        return self._panels[field]

    def until(self, time: int) -> "MarketData":
        if time >= self.timeline[-1]:
            return self
        return self.of_sheet(self._source.until(time), self._keep_headers)


_FIELD_INDEX = pd.Index(FIELDS)

DataLike: TypeAlias = MarketData | pd.DataFrame | FilePath


def read_market_data(path: Path, **options: Any) -> MarketData:
    read = MarketData.from_parquet if is_parquet(path) else MarketData.from_csv
    return read(path, **options)


def as_market_data(data: DataLike, keep_headers: bool = False) -> MarketData:
    """A DataFrame always reaches user code in the shape in which it was passed."""
    if isinstance(data, MarketData):
        return MarketData.of_sheet(data._source) if keep_headers else data
    if isinstance(data, pd.DataFrame):
        return MarketData(data, keep_headers=True)
    if isinstance(data, str | os.PathLike):
        return read_market_data(Path(data), keep_headers=keep_headers)
    raise UsageTypeError(
        f"data must be a path, a DataFrame or MarketData, not a {type(data).__name__}."
    )
