"""A backtesting.py strategy as two subjects: what `init()` sets up, and what `next()` orders.

That library is under the AGPL, so nothing else imports it, and this module does so only on use.
"""

import contextlib
import inspect
import io
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtester import UsageError
from backtester.data.sheet import PRICES, Floats, Positions, Sheet
from backtester.isolation.origin import is_user_defined
from backtester.times import to_index
from verify.features.table import field_columns
from verify.subjects.features import (
    SCALARS,
    Channels,
    IncomparableError,
    comparable,
    judged,
    placed,
    require_table_function,
    rows_of,
)
from verify.subjects.loading import FileSource, LoadError, Source, source_of
from verify.subjects.output import Output
from verify.subjects.subject import Description

TESTED_VERSIONS = ("0.6.6",)
BROKER_DEFAULTS = {
    "cash": 1_000_000,  # the library's own 10,000 cannot buy one unit of some markets
    "spread": 0.0,
    "commission": 0.0,
    "margin": 1.0,
    "trade_on_close": False,
    "hedging": False,
    "exclusive_orders": False,
}
LIBRARY_ATTRIBUTES = ("_broker", "_data", "_params", "_indicators")
ORDER_TERMS = {"limit": "limit", "stop": "stop", "sl": "stop-loss", "tp": "take-profit"}
FEW_VALUES = 8  # as many as a simple fit has coefficients


def require_tested_version() -> None:
    wanted = f"pip install backtesting=={TESTED_VERSIONS[-1]}"
    try:
        version = metadata.version("backtesting")
    except metadata.PackageNotFoundError:
        raise UsageError(f"backtesting.py is not installed. Run: {wanted}") from None
    if version not in TESTED_VERSIONS:
        raise UsageError(
            f"backtesting.py {version} has not been tested with Probation, and a change in how it "
            f"runs a strategy could hide a leak. Run: {wanted}"
        )


class PairSource:
    """The class and its `prepare` function, from one copy of the code where they share one."""

    def __init__(self, strategy: object, prepare: object, params: Mapping[str, Any]) -> None:
        own = source_of(strategy, params)
        other = None if prepare is None else source_of(prepare, {})
        self.name, self.params = own.name, params
        self._parts = [own, other] if other else [own]
        if isinstance(own, FileSource) and isinstance(other, FileSource):
            if own.path == other.path:
                self._parts = [_Siblings(str(strategy), params, other.name.rpartition(":")[2])]
        elif other and not isinstance(own, FileSource) and not isinstance(other, FileSource):
            self._parts = [source_of((strategy, prepare), params)]
        self.stale = next((part.stale for part in self._parts if part.stale), None)

    @contextlib.contextmanager
    def fresh(self) -> Iterator[tuple[Any, Mapping[str, Any]]]:
        with contextlib.ExitStack() as stack:
            (code, params), *rest = (stack.enter_context(part.fresh()) for part in self._parts)
            yield code if isinstance(code, tuple) else (code, rest[0][0] if rest else None), params

    def files(self) -> list[Path]:
        return list(dict.fromkeys(file for part in self._parts for file in part.files()))


class _Siblings(FileSource):
    def __init__(self, spec: str, params: Mapping[str, Any], sibling: str) -> None:
        super().__init__(spec, params)
        self._sibling = sibling

    def _pick(self, namespace: dict[str, Any]) -> Any:
        if self._sibling not in namespace:
            raise LoadError(f"{self.path.name} has no {self._sibling!r} to prepare the table with.")
        return super()._pick(namespace), namespace[self._sibling]


class _Enough(BaseException):
    """Ends a run before the library closes or counts trades. `except Exception` lets it by."""


@dataclass
class _Adapter:
    source: Source
    broker: Mapping[str, Any]
    first: int  # the earliest time that is judged
    closes: Floats | None  # some of the real ones

    def describe(self, sheet: Sheet) -> Description:
        import backtesting

        with self.source.fresh() as ((strategy, prepare), params):
            name, rows = self.source.name, len(sheet.times)
            if not (inspect.isclass(strategy) and issubclass(strategy, backtesting.Strategy)):
                raise UsageError(f"{name} is not a subclass of backtesting.Strategy.")
            if unknown := [param for param in params if not hasattr(strategy, param)]:
                raise UsageError(f"{name} has no class attribute {unknown[0]!r} to set.")
            if prepare is None:
                return Description.of(strategy, params, rows)
            require_table_function(prepare, {}, "prepare")
            return Description.of(strategy, {**params, "prepare": prepare}, rows)

    def _run(self, sheet: Sheet, watcher: "_StateWatcher | _OrderWatcher") -> None:
        import backtesting

        with self.source.fresh() as ((strategy, prepare), params):
            frame = prepare(sheet.copy_frame()) if prepare else sheet.copy_frame()
            if not isinstance(frame, pd.DataFrame):
                raise TypeError(f"prepare must return a DataFrame, not {type(frame).__name__}")
            (bars, watcher.rows), closes = _as_bars(frame, sheet), self.closes

            class Watched(strategy):  # type: ignore[misc, valid-type]
                def init(self) -> None:
                    _pin_pip(self.data, closes)
                    super().init()
                    watcher.after_init(self)

                def next(self) -> None:
                    watcher.around_next(self, super().next)

            # The library's remarks and progress bar would come once for every probe.
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(_Enough):
                backtest = backtesting.Backtest(bars, Watched, **self.broker)
                with contextlib.redirect_stderr(io.StringIO()):
                    backtest.run(**params)


def sample_closes(sheet: Sheet) -> Floats | None:
    (track,) = sheet.tracks.values()
    closes = track.values.get("close")
    return None if closes is None else closes[:: 1 + len(closes) // 500]


def _pin_pip(data: Any, closes: Floats | None) -> None:
    """The library infers the tick size from all closes. Invented prices must not change it."""
    if closes is not None:
        data._Data__pip = type(data)(pd.DataFrame({"Close": closes}).dropna()).pip


def _as_bars(frame: pd.DataFrame, sheet: Sheet) -> tuple[pd.DataFrame, Positions]:
    """The table as the library wants it, and the sheet's row for each of its own."""
    try:
        rows = rows_of(frame.index, sheet)
    except IncomparableError as error:
        raise IncomparableError(f"the prepared table is unusable: {error}") from None
    order = np.flatnonzero(rows >= 0)
    order = order[np.argsort(rows[order])]
    bars, rows = frame.iloc[order].copy(), rows[order]
    if not isinstance(bars.index, pd.DatetimeIndex):
        is_dated = isinstance(sheet.labels, pd.DatetimeIndex)
        bars.index = (
            to_index(sheet.times[rows], sheet.zone) if is_dated else pd.RangeIndex(len(rows))
        )
    if isinstance(bars.columns, pd.MultiIndex):
        bars.columns = pd.Index([" ".join(map(str, parts)).strip() for parts in bars.columns])
    columns = field_columns(frame)
    if "close" not in columns:
        raise ValueError("the table has no Close column of numbers")
    for field, at in {**dict.fromkeys(PRICES, columns["close"]), **columns}.items():
        if field.title() not in bars:
            bars[field.title()] = bars.iloc[:, at]
    return bars, rows


def _blank_indicators(strategy: Any) -> frozenset[str]:
    """Those that would hold `next()` back, but have no value anywhere."""
    return frozenset(
        f"{name}[{line}]"
        for name, value in vars(strategy).items()
        if type(value).__name__ == "_Indicator" and not value._opts["scatter"]
        for line, values in enumerate(np.atleast_2d(np.asarray(value)))
        if pd.isna(values).all()
    )


@dataclass
class StateSubject(_Adapter):
    """Indicators, attributes and columns, as they stand when `init()` returns.

    A single value belongs to no bar. It is judged from `settled` on, so that one taken from an
    opening stretch is not accused; if it is used too early, the orders show that.
    """

    settled: int

    def observe(self, sheet: Sheet, until: int) -> Output:
        watcher = _StateWatcher(sheet, self.settled)
        self._run(sheet, watcher)
        state, size = watcher.state, len(sheet.times)
        found = {name: placed(values, watcher.rows, size) for name, values in state.found.items()}
        record = {"set_aside": state.set_aside, "blank": sorted(watcher.blank)}
        return judged(sheet, self.first, found, record)


class _StateWatcher:
    rows: Positions

    def __init__(self, sheet: Sheet, settled: int) -> None:
        self._is_settled = sheet.times >= settled

    def after_init(self, strategy: Any) -> None:
        bars, attributes = strategy.data.df, vars(strategy)
        self.blank = _blank_indicators(strategy)
        self.state = state = _State(bars.index, self._is_settled[self.rows])
        for name, value in attributes.items():
            if name not in LIBRARY_ATTRIBUTES:
                state.add(f"self.{name}", value)
        # By position, since an indicator's name may spell out values from the table.
        for at, indicator in enumerate(attributes["_indicators"]):
            if not any(indicator is value for value in attributes.values()):
                state.add(f"indicator {at + 1}", indicator)
        state.add("data", bars)
        raise _Enough

    def around_next(self, strategy: Any, decide: Any) -> None:
        raise _Enough


class _State(Channels):
    def __init__(self, index: "pd.Index[Any]", is_settled: Any) -> None:
        super().__init__(len(index), self._bars_of)
        self._index, self._settled_bars = index, np.flatnonzero(is_settled)
        self._within: list[int] = []  # the containers being taken apart, which may form a cycle

    def add(self, name: str, value: Any) -> None:
        if id(value) not in self._within:
            self._within.append(id(value))
            super().add(name, value)
            self._within.pop()

    def _bars_of(self, index: "pd.Index[Any]") -> Positions:
        if index.equals(pd.RangeIndex(self.size)):
            return np.arange(self.size)
        is_alike = type(index) is type(self._index) and index.is_unique
        if not is_alike or ((bars := self._index.get_indexer(index)) < 0).any():
            raise IncomparableError("its index is not the table's")
        return np.asarray(bars)

    def add_other(self, name: str, value: Any, cause: str) -> None:
        if value is None or inspect.isroutine(value) or inspect.isclass(value):
            return
        if isinstance(value, np.ndarray) and not value.ndim:
            self.add(name, value.item())
        elif isinstance(value, SCALARS):
            repeated = comparable(pd.Series([value])).repeat(len(self._settled_bars))
            self.found[name] = placed(repeated, self._settled_bars, self.size)
        elif is_user_defined(type(value)) and hasattr(value, "__dict__"):
            self.add(name, vars(value))
        elif _are_coefficients(value):
            for at, number in enumerate(value):
                self.add(f"{name}[{at}]", number)
        elif not (hasattr(value, "__len__") and len(value) == 0):
            raise IncomparableError(cause)


def _are_coefficients(value: Any) -> bool:
    """Not a list, which may honestly hold later events as an indicator holds later values."""
    is_fixed = isinstance(value, tuple) or (isinstance(value, np.ndarray) and value.dtype == float)
    return is_fixed and 0 < len(value) <= FEW_VALUES


@dataclass
class OrderSubject(_Adapter):
    """Orders as they are placed. `blank` names the indicators with no value on the real table."""

    blank: frozenset[str]

    def observe(self, sheet: Sheet, until: int) -> Output:
        watcher = _OrderWatcher(sheet, until, self.blank)
        self._run(sheet, watcher)
        return judged(sheet, self.first, watcher.channels, {}, flat=True)


class _OrderWatcher:
    rows: Positions

    def __init__(self, sheet: Sheet, until: int, blank: frozenset[str]) -> None:
        self.channels: dict[str, Floats] = defaultdict(lambda: np.zeros(len(sheet.times)))
        self._last_row, self._blank = int(sheet.times.searchsorted(until, "right")) - 1, blank

    def after_init(self, strategy: Any) -> None:
        self._note(self.rows[0], (), strategy.orders)
        blank = _blank_indicators(strategy)
        # The library waits for every indicator's first value, but not for one that never comes.
        # On a table that ends within the warm-up, it would start trading at once.
        if blank - self._blank:
            raise _Enough
        if blank != self._blank:
            raise IncomparableError("an indicator that is blank on the real table has values")

    def around_next(self, strategy: Any, decide: Any) -> None:
        row, before = self.rows[len(strategy.data) - 1], tuple(strategy.orders)
        if row <= self._last_row:
            decide()
            self._note(row, before, strategy.orders)
        if row >= min(self._last_row, self.rows[-1]):
            raise _Enough

    def _note(self, row: int, before: tuple[Any, ...], after: tuple[Any, ...]) -> None:
        old, kept = set(map(id, before)), set(map(id, after))
        repeats: Counter[str] = Counter()
        changes = [("the order", order) for order in after if id(order) not in old]
        changes += [("the cancelled order", order) for order in before if id(order) not in kept]
        for change, order in changes:
            name = f"{change} to {'buy' if order.is_long else 'sell'}"
            name += " out of a trade" * (order.parent_trade is not None)
            repeats[name] += 1
            name += f" (no. {repeats[name]})" * (repeats[name] > 1)
            self.channels[name][row] = abs(order.size)
            for term, words in ORDER_TERMS.items():
                if price := getattr(order, term):
                    self.channels[f"the {words} of {name}"][row] = price
