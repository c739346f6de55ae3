"""A script's data sources, answering from the verifier's table in the shape that was asked for.

yfinance and pandas-datareader are replaced whole, so they need not be installed. A ticker or a
price file that the table cannot answer gets invented prices, and is named in `Feed.invented`.
"""

import contextlib
import functools
import io
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path, PureWindowsPath
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas import ExcelFile

from backtester import MarketData
from backtester.core.times import in_zone
from backtester.data.bar_table import FIELDS, PRICES
from backtester.data.files.headers import folded
from verify.subjects.adapters.whole_file.effects import Patch
from verify.subjects.adapters.whole_file.layout import (
    ADJUSTED,
    SYMBOL,
    TIME,
    FileLayout,
    guessed_layout,
    headerless_layout,
    headers_for,
)
from verify.tables.columns import is_adjusted_close, name_of, owners_of

# Each symbol's bars by time: the five fields, any adjusted close, and the extra columns.
Frames: TypeAlias = Mapping[str, pd.DataFrame]

TEXT_READERS = ("read_csv", "read_table")
NATIVE_READERS = ("read_parquet", "read_feather")
OTHER_READERS = (*NATIVE_READERS, "read_pickle", "read_excel", "read_json", "ExcelFile")
PATH_KEYWORDS = ("filepath_or_buffer", "path_or_buffer", "path_or_buf", "path", "io")
# read_csv's options for how one file is written. A file that is not at hand is written plainly.
FILE_OPTIONS = ("skiprows", "skipfooter", "decimal", "thousands", "dayfirst", "date_format")
LIBRARIES = ("yfinance", "fix_yahoo_finance", "pandas_datareader")
LEVELS = (100.0, 0.01, 1e6)  # of invented prices, far enough apart to cross any threshold


@dataclass(frozen=True)
class Shapes:
    """What trial runs showed about the answers that a script expects."""

    # Each local file that it reads, by name. None stands for one that holds no prices.
    layouts: Mapping[str, FileLayout | None] = field(default_factory=dict)
    two_level: bool = False  # yfinance's headers for one ticker, as since its version 0.2.51
    # The dates at which it splits one ticker's history between downloads. Other dates are ignored.
    splits: Sequence[str] = ()
    by_name: bool = False  # it asks for the table's symbols by name, so no other name gets them
    invention: int = 0  # which of LEVELS

    @classmethod
    def of(cls, recorded: Mapping[str, Any]) -> "Shapes":
        """Rebuild the shapes from a certificate."""
        layouts = {name: each and FileLayout(**each) for name, each in recorded["layouts"].items()}
        return cls(layouts, recorded["two_level"], recorded["splits"], recorded["by_name"])


def frames_of(data: MarketData) -> Frames:
    table = data.bar_table
    frames = {symbol: data.bars(symbol) for symbol in data.symbols}
    for at in table.extras:
        name = ADJUSTED if is_adjusted_close(table, at) else name_of(table, at)
        for symbol, bars in owners_of(table, at).items():
            frames[symbol][name] = table.frame.iloc[bars.rows, at].array
    # A symbol that lists only after a probe's cut is still known, and has no bars yet.
    frames |= dict.fromkeys(table.unlisted, frames[data.symbols[0]].iloc[:0])
    return dict(sorted(frames.items()))


def timeline_of(frames: Frames) -> pd.DatetimeIndex:
    indexes = (bars.index for bars in frames.values())
    return pd.DatetimeIndex(functools.reduce(lambda one, other: one.union(other), indexes))


def invented_bars(index: pd.DatetimeIndex, level: float, seed: int) -> pd.DataFrame:
    """Return a random walk from `level`. A longer index gives the same first bars."""
    moves = np.random.default_rng(seed).normal(0, 0.01, (len(index), 3))
    close = level * np.exp(moves[:, 0].cumsum())
    opened = close * np.exp(moves[:, 1] / 4 - moves[:, 0])
    wick = np.exp(abs(moves[:, 2]) / 2)
    high, low = np.maximum(opened, close) * wick, np.minimum(opened, close) / wick
    volume = np.round(1e6 * wick**50)
    return pd.DataFrame(dict(zip(FIELDS, (opened, high, low, close, volume), strict=True)), index)


class Feed:
    """Answers one run of a script, whose strings and attribute names are `words`."""

    def __init__(self, frames: Frames, shapes: Shapes, words: Sequence[str]) -> None:
        self._frames, self._shapes, self._words = frames, shapes, words
        self.symbols: dict[str, str] = {}  # the table's symbol for each name that it answered
        self.invented: list[str] = []  # the names that it could not answer
        self.paths: list[str] = []  # the files that were asked for
        self.ranges: list[tuple[str, str | None, str | None]] = []  # ticker, start and end
        self.misnamed: list[str] = []  # what got the table, before the table was asked for by name
        self._guessed: list[str] = []
        self._intervals: dict[str, str] = {}
        self._first_sheets: dict[str, object] = {}

    def bars(self, name: object, start: Any = None, end: Any = None) -> pd.DataFrame:
        """Return a copy of the bars for a ticker or a file's stem, with the standard headers."""
        name = str(name)
        bounds = [str(pd.Timestamp(at).date()) if at else None for at in (start, end)]
        self.ranges.append((name, bounds[0], bounds[1]))
        if (symbol := self._symbol(name)) is None:
            return self._invented(name)
        bars = self._frames[symbol]
        for bound, is_start in zip(bounds, (True, False), strict=True):
            if bound in self._shapes.splits:
                at = in_zone(pd.Timestamp(str(bound)), pd.DatetimeIndex(bars.index).tz)
                bars = bars[(bars.index >= at) == is_start]
        return bars.copy()

    def _invented(self, name: str) -> pd.DataFrame:
        self.invented += [name] * (name not in self.invented)
        choice = self._shapes.invention
        index = timeline_of(self._frames).copy()
        return invented_bars(index, LEVELS[choice], zlib.crc32(name.encode()) + choice)

    def _symbol(self, name: str) -> str | None:
        """A lone symbol answers the first name asked for, unless the script has its own name."""
        by_name = {symbol.casefold(): symbol for symbol in self._frames}
        parts = [name, *name.replace("-", "_").replace(" ", "_").split("_")]
        found = next((by_name[p] for p in map(str.casefold, parts) if p in by_name), None)
        if found is not None:
            self.misnamed += self._guessed
        elif len(self._frames) == 1 and not self.symbols and not self._shapes.by_name:
            (found,) = self._frames
            self._guessed.append(name)
        if found is not None:
            self.symbols[name] = found
        return self.symbols.get(name)

    # Files

    def patches(self, is_own: Callable[[Any], bool]) -> list[Patch]:
        """Replace pandas' readers. `is_own` tells the files that the script may really read."""

        def reader(name: str) -> Callable[..., Any]:
            real = getattr(pd, name)

            def read(*args: Any, **options: Any) -> Any:
                keys = [key for key in PATH_KEYWORDS if key in options]
                path, *rest = (*(options.pop(key) for key in keys), *args)
                if not isinstance(path, str | os.PathLike) or isinstance(path, ExcelFile):
                    return real(path, *rest, **options)
                if is_own(path):  # native readers would miss a file that is kept in memory
                    own = io.BytesIO(Path(path).read_bytes()) if name in NATIVE_READERS else path
                    return real(own, *rest, **options)
                self.paths.append(os.fspath(path))
                file = PureWindowsPath(os.fspath(path).partition("?")[0])
                layout = self._shapes.layouts.get(file.name)
                if layout is None and file.name in self._shapes.layouts:
                    return real(path, *rest, **options)
                if name == "ExcelFile":
                    return _Workbook(os.fspath(path), list(self._frames))
                if name == "read_excel":
                    sheets = next(iter(rest), options.get("sheet_name", 0))
                    return self._sheets(file.stem, sheets, options)
                if name in OTHER_READERS:
                    return self._stored(file.stem, name, options)
                text = self._text(file.stem, layout, name, options)
                if layout is None:
                    options = _for_a_plain_file(options)
                return real(io.StringIO(text), *rest, **{**options, "compression": None})

            return read

        return [(pd, name, reader(name)) for name in (*TEXT_READERS, *OTHER_READERS)]

    def _rows(self, stem: str) -> pd.DataFrame:
        """One symbol's bars if the file is named after it, or else those of every symbol."""
        if len(self._frames) == 1 or self._symbol(stem) or self._shapes.by_name:
            return self.bars(stem).assign(symbol=self.symbols.get(stem, stem))
        self._guessed.append(stem)
        self.symbols |= {symbol: symbol for symbol in self._frames}
        parts = [bars.assign(symbol=symbol) for symbol, bars in self._frames.items()]
        return pd.concat(parts).sort_index(kind="stable")

    def _headers(self, bars: pd.DataFrame) -> dict[str, str]:
        headers = headers_for(bars, self._words)
        if bars[SYMBOL].nunique() > 1:
            spelt = (word for word in self._words if word.lower() in (SYMBOL, "ticker"))
            headers[SYMBOL] = next(spelt, SYMBOL)
        return headers

    def _text(self, stem: str, layout: FileLayout | None, reader: str, options: Any) -> str:
        bars = self._rows(stem)
        if layout is None:
            separator = options.get("sep") or options.get("delimiter") or ",\t"["table" in reader]
            # A script that names symbols but no close expects a column of closes for each symbol.
            is_wide = not any(folded(word) in ("close", "adjclose") for word in self._words)
            named = list(self._frames) if is_wide and set(self._frames) & set(self._words) else []
            separator, columns = separator[-1:].strip("+") or " ", _columns_named(options)
            if columns is None:
                layout = guessed_layout(bars, self._headers(bars), separator, named)
            else:
                layout = headerless_layout(bars, columns, separator, self._frames)
        wide = self._frames if layout.symbols[1:] else {}
        return layout.text(bars[~bars.index.duplicated()] if wide else bars, wide)

    def _sheets(self, stem: str, sheets: Any, options: Any) -> Any:
        """The first sheet that is read stands for the file. Any other is a market of its own."""
        names = list(self._frames)
        if sheets is None or isinstance(sheets, list):
            return {each: self._sheets(stem, each, options) for each in sheets or names}
        is_listed = isinstance(sheets, int) and 0 < sheets < len(names)
        sheet = names[sheets] if is_listed else sheets
        is_first = self._first_sheets.setdefault(stem, sheet) == sheet
        if sheet in names and len(names) > 1:
            return self._stored(sheet, "read_excel", options)
        if is_first or sheet in names:
            return self._stored(stem, "read_excel", options)
        return self._stored(
            f"sheet {sheet}" if isinstance(sheet, int) else sheet, "read_excel", options
        )

    def _stored(self, stem: str, reader: str, options: Any) -> pd.DataFrame:
        """Formats that keep an index give the times as one, unless the script names a column."""
        bars = self._rows(stem)
        headers = self._headers(bars)
        frame = _named(bars, headers)
        if reader == "read_excel":
            return frame.reset_index() if options.get("index_col") is None else frame
        return frame.reset_index() if headers[TIME] in self._words else frame

    # Downloads

    def modules(self) -> dict[str, ModuleType]:
        """Return the stand-ins for yfinance and pandas-datareader, by module name."""
        yahoo = {"download": self._download, "Ticker": self._ticker}
        yahoo |= dict.fromkeys(("pdr_override", "set_tz_cache_location"), lambda *_: None)
        reader: dict[str, Any] = {"DataReader": self._data_reader}
        reader["get_data_yahoo"] = lambda symbols, start=None, end=None, **_: self._data_reader(
            symbols, "yahoo", start, end
        )
        data = _module("pandas_datareader.data", reader)
        modules = [_module(name, yahoo) for name in LIBRARIES[:2]]
        modules += [data, _module(LIBRARIES[2], {**reader, "data": data})]
        return {module.__name__: module for module in modules}

    def _yahoo(self, ticker: str, start: Any, end: Any, options: Any) -> pd.DataFrame:
        interval = options.get("interval", "1d")
        is_second = self._intervals.setdefault(ticker, interval) != interval
        bars = (
            self._invented(f"{ticker} at {interval}")
            if is_second
            else self.bars(ticker, start, end)
        )
        has_adjusted = not options.get("auto_adjust", "Adj Close" not in self._words)
        roles = [*PRICES, *[ADJUSTED] * has_adjusted, "volume"]
        is_daily = pd.DatetimeIndex(bars.index).is_normalized
        headers = {role: role.replace("_", " ").title() for role in roles}
        return _named(bars, {TIME: "Date" if is_daily else "Datetime", **headers})

    def _download(
        self, tickers: str | Iterable[str], start: Any = None, end: Any = None, **options: Any
    ) -> pd.DataFrame:
        names = tickers.replace(",", " ").split() if isinstance(tickers, str) else list(tickers)
        frames = {name: self._yahoo(name, start, end, options) for name in names or [""]}
        if len(frames) == 1 and not options.get("multi_level_index", self._shapes.two_level):
            return frames.popitem()[1]
        wide = pd.concat(frames, axis=1, names=["Ticker", "Price"], sort=True)
        if options.get("group_by") == "ticker":
            return wide
        return wide.swaplevel(axis=1).sort_index(axis=1)

    def _ticker(self, ticker: str, **_: object) -> SimpleNamespace:
        def history(
            period: Any = None,
            interval: str = "1d",
            start: Any = None,
            end: Any = None,
            **rest: Any,
        ) -> pd.DataFrame:
            bars = self._yahoo(ticker, start, end, {"interval": interval, **rest})
            return bars.assign(**{"Dividends": 0.0, "Stock Splits": 0.0})

        def fact() -> float:
            return float(self._invented(f"{ticker}'s info")["close"].iloc[0])

        return SimpleNamespace(ticker=ticker, history=history, info=_InventedFacts(fact))

    def _data_reader(
        self, name: Any, data_source: Any = None, start: Any = None, end: Any = None, **_: object
    ) -> pd.DataFrame:
        if data_source == "fred":  # economic series, which no table of bars holds
            series = [name] if isinstance(name, str) else list(name)
            return pd.DataFrame({s: self._invented(s)["close"] for s in series}).rename_axis("DATE")
        shape = {
            "auto_adjust": data_source == "stooq",
            "multi_level_index": not isinstance(name, str),
        }
        bars = self._download(name, start, end, **shape)
        return bars.iloc[::-1] if data_source == "stooq" else bars  # it gives the newest first


@dataclass
class _Workbook(contextlib.AbstractContextManager["_Workbook"]):
    """Stands in for `pd.ExcelFile`, with a sheet for each symbol."""

    path: str
    sheet_names: list[str]

    def __fspath__(self) -> str:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()

    def parse(self, *args: Any, **options: Any) -> Any:
        return pd.read_excel(self.path, *args, **options)

    def close(self) -> None:
        """No file is open."""


class _InventedFacts(defaultdict[str, float]):
    def get(self, key: str, default: object = None) -> float:
        return self[key]


def _columns_named(options: Mapping[str, Any]) -> list[str] | None:
    """Return the name that read_csv will give each column, or None if it reads them from a row."""
    if (names := options.get("names")) is None:
        return [] if options.get("header", 0) is None else None
    names, used = list(map(str, names)), options.get("usecols")
    places = sorted(at for at in used if isinstance(at, int)) if isinstance(used, Iterable) else []
    if len(places) != len(names):
        return names
    return [names[places.index(at)] if at in places else "" for at in range(places[-1] + 1)]


def _for_a_plain_file(options: Mapping[str, Any]) -> dict[str, Any]:
    plain = {name: value for name, value in options.items() if name not in FILE_OPTIONS}
    if _columns_named(options) is not None:
        return plain | {"header": None}
    return plain | {"header": 0} if isinstance(options.get("header"), int) else plain


def _named(bars: pd.DataFrame, headers: Mapping[str, str]) -> pd.DataFrame:
    known = {ADJUSTED: bars["close"], **dict(bars.items())}
    columns = {header: known[role] for role, header in headers.items() if role in known}
    return pd.DataFrame(columns).rename_axis(headers[TIME])


def _module(name: str, members: Mapping[str, Any]) -> ModuleType:
    module = module_from_spec(ModuleSpec(name, None))  # libraries look for it with find_spec
    vars(module).update(members, __version__="0.2.66")
    return module
