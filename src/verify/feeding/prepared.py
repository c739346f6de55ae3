"""What `prepare` computes, as columns: they are probed without a simulation, and fed row by row.

A column is anything on the strategy with a number for each bar, or for some of the bars by time.
Each of its values is taken to be due at one bar. The probes show that it is, whatever the guess.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from backtester import MarketData
from backtester.core.times import Nanos, to_nanos
from backtester.data.bar_table import BarTable, Floats
from backtester.isolation.snapshot import Snapshot
from verify.subjects.adapters.strategies import StrategySubject
from verify.subjects.loading import Source
from verify.subjects.output import Output, OutputChannel
from verify.subjects.subject import Description

CONSTANTS = (bool, int, float, str, type(None))
HASHES = 2**20  # few enough that their sums are compared exactly


class Column(NamedTuple):
    times: Nanos  # at which the values are due, in order
    values: NDArray[Any]
    is_builtin: bool  # it was a list, a dict or a set, which give Python's numbers and not numpy's

    def read(self, row: tuple[Any, ...], now: int) -> list[Any] | None:
        """Return the value in a list, an empty list if that time has none, or None if not due."""
        due = int(self.times.searchsorted(now, "right"))
        match row:
            case ("time", time) if time <= now:
                at = int(self.times.searchsorted(time))
                if at == due or self.times[at] != time:
                    return []
                found = self.values[at]
            case ("position", at) if 0 <= at < due:
                found = self.values[at]
            case ("slice", start, stop) if start >= 0 and 0 <= stop <= due:
                found = self.values[start:stop]
            case _:
                return None
        return [found.tolist() if self.is_builtin else found]


@dataclass(frozen=True)
class Preparation:
    """A Subject that calls only `prepare`. Its notes have the `columns` and the `constants`."""

    subject: StrategySubject
    description: Description

    @property
    def source(self) -> Source:
        return self.subject.source

    def describe(self, bar_table: BarTable) -> Description:
        return self.description

    def observe(self, bar_table: BarTable, until: int) -> Output:
        data = MarketData.of_bar_table(bar_table)
        given = data.with_upcoming_bars()
        with self.subject.built(until) as strategy:
            kept = {name: value for name, value in vars(strategy).items() if not _is_empty(value)}
            strategy.prepare(given.for_user_code())  # type: ignore[attr-defined]
            columns: dict[tuple[str, ...], Column] = {}
            others, constants = dict[str, Any](), dict[str, Any]()
            for name, value in vars(strategy).items():
                is_new = name not in kept or value is not kept[name]
                found = _columns(value, (name,), given.bar_table) if is_new else None
                if found is None:
                    others[name] = value
                    constants |= {name: value} if is_new and type(value) in CONSTANTS else {}
                columns |= found or {}
            # The class leads to its globals and modules, so a value kept on any of them shows here.
            rest = Snapshot.take((type(strategy), others))
        if rest.payload is None:
            raise TypeError(rest.problem)
        times = data.timeline[self.subject.settings.first_bar(data) :]
        channels = {str(names): OutputChannel(_hashed(c, times)) for names, c in columns.items()}
        state = np.full(len(times), 1.0 + zlib.crc32(rest.payload) % HASHES)
        channels["its other state"] = OutputChannel(state)
        plain = {names: tuple(column) for names, column in columns.items() if len(column.times)}
        return Output(times, channels, notes={"columns": plain, "constants": constants})


def _is_empty(value: object) -> bool:
    return isinstance(value, list | dict | set) and not value


def _columns(
    value: Any, names: tuple[str, ...], table: BarTable
) -> dict[tuple[str, ...], Column] | None:
    """Return the columns in a value, by the names that lead to each. None if it holds more."""
    if _is_empty(value):
        return {}
    is_frame = isinstance(value, pd.DataFrame)
    if (is_frame or type(value) is dict) and all(isinstance(key, str) for key in value):
        parts = [_columns(part, (*names, str(key)), table) for key, part in value.items()]
        # A frame's times and texts are left out. A strategy that reads them is probed instead.
        if not any(parts) or (None in parts and not is_frame):
            return None
        return {path: column for part in parts for path, column in (part or {}).items()}
    is_builtin = type(value) in (list, dict, set)
    if type(value) in (dict, set) and all(isinstance(key, pd.Timestamp) for key in value):
        keys = sorted(value)
        cells = [value[key] for key in keys] if type(value) is dict else True
        value = pd.Series(cells, pd.DatetimeIndex(keys))
    if type(value) not in (list, np.ndarray, pd.Series) or getattr(value, "ndim", 1) != 1:
        return None
    values = np.asarray(value) if type(value) is not list or np.isscalar(value[0]) else None
    if values is None or values.dtype.kind not in "biuf":
        return None
    times = next(_times_of(value, names, table), None)
    return None if times is None else {names: Column(times, values, is_builtin)}


def _times_of(value: Any, names: tuple[str, ...], table: BarTable) -> Iterator[Nanos]:
    if isinstance(index := getattr(value, "index", None), pd.DatetimeIndex):
        times = to_nanos(index)
        if index.is_monotonic_increasing and np.isin(times, table.timeline).all():
            yield times
        return
    spans = [table.by_symbol[name].times for name in names if name in table.by_symbol]
    yield from (times for times in (*spans, table.timeline) if len(times) == len(value))
    if len(table.times) == len(value):
        yield np.sort(table.times)


def _hashed(column: Column, times: Nanos) -> Floats:
    """Return, for each time, a hash of the values that fall due then, or before the first.

    Values are compared with a tolerance, and a strategy could read the future from the digits
    below it. Their hashes differ widely.
    """
    due = int(column.times.searchsorted(times[-1], "right"))
    own, values = column.times[:due], column.values[:due]
    bars = times.searchsorted(own)
    places = np.arange(due) - bars.searchsorted(bars) + (times[bars] - own)
    bits = values.astype(float).view(np.uint64)
    hashes = pd.util.hash_array(pd.util.hash_array(bits) + places.astype(np.uint64))
    return np.bincount(bars, 1.0 + hashes % HASHES, len(times)).astype(float)
