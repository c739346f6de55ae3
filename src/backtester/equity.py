"""The equity curve."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, TypeAlias, overload

import numpy as np
import pandas as pd

from backtester.data import MarketData
from backtester.data.sheet import Floats
from backtester.money import add
from backtester.valuation import equities, values

# Positions, a bar, their value then, and the values that follow.
_Cursor: TypeAlias = tuple[Mapping[str, Decimal] | None, int, Decimal, Iterator[Decimal]]


@dataclass(frozen=True)
class EquityPoint:
    timestamp: pd.Timestamp
    cash: Decimal
    holdings_value: Decimal
    equity: Decimal
    positions: dict[str, Decimal]


class EquityCurve(Sequence[EquityPoint]):
    """One point per close. Only changes to the books are kept, and a point is valued when read."""

    def __init__(self, data: MarketData, first: int) -> None:
        self._data, self._first = data, first
        self._length = 0
        # One entry for each stretch of closes with the same books.
        self._starts: list[int] = []
        self._cash: list[Decimal] = []
        self._positions: list[Mapping[str, Decimal]] = []
        self._cursor: list[_Cursor] = []  # one at most

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, at: int) -> EquityPoint: ...
    @overload
    def __getitem__(self, at: slice) -> list[EquityPoint]: ...
    def __getitem__(self, at: int | slice) -> EquityPoint | list[EquityPoint]:
        if isinstance(at, slice):
            return [self[bar] for bar in range(len(self))[at]]
        bar = range(len(self))[at]
        stretch = bisect_right(self._starts, bar) - 1
        cash, positions = self._cash[stretch], self._positions[stretch]
        holdings, time = self._value(positions, bar), self._data.index[self._first + bar]
        return EquityPoint(time, cash, holdings, add(cash, holdings), dict(positions))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<EquityCurve of {len(self):,} points>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cursor": []}

    def cash(self) -> Floats:
        return np.fromiter(map(float, self._cash), float).repeat(self._lengths())

    def to_series(self) -> "pd.Series[Any]":
        stretches = map(self._floats, self._starts, self._lengths(), self._cash, self._positions)
        equity = np.fromiter(chain.from_iterable(stretches), float, len(self))
        index = self._data.index[self._first : self._first + len(self)]
        return pd.Series(equity, index=index, name="equity")

    def _lengths(self) -> list[int]:
        return list(np.diff([*self._starts, len(self)]).tolist())

    def _floats(
        self, start: int, bars: int, cash: Decimal, positions: Mapping[str, Decimal]
    ) -> Iterable[float]:
        if bars == 1 and positions:  # as while a short pays its fee, which changes only the cash
            return (float(add(cash, self._value(positions, start))),)
        return equities(self._data, positions, self._first + start, cash, bars)

    def _value(self, positions: Mapping[str, Decimal], bar: int) -> Decimal:
        """Closes are mostly read one after another, so the last valuation is carried on."""
        # Taken away while in use, so that neither a thread nor an interrupt finds it half moved.
        try:
            valued, at, value, stream = self._cursor.pop()
        except IndexError:
            valued = None
        if valued is not positions or not at <= bar <= at + 1:
            stream = values(self._data, positions, self._first + bar)
            value = next(stream)
        elif bar > at:
            value = next(stream)
        self._cursor = [(positions, bar, value, stream)]
        return value
