"""The equity curve: what the account is worth at each close, exactly.

Summing Decimals for every holding at every close is slow. Only the changes to the account are
stored, and many closes are valued at once when they are read, with the same result.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, repeat
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, overload

import numpy as np
import pandas as pd

from backtester.accounting.nearest import Amounts, sums_of_products
from backtester.core.money import EXACT, ONE, WIDE, ZERO, add, fma, multiply, subtract, total
from backtester.data import MarketData
from backtester.data.bar_table import Floats, Positions
from backtester.data.marks import as_whole_numbers

CELLS = 2**15  # prices in a block, so that it stays in the processor's cache
BARS_AHEAD = 32  # closes in a block, when the caller may stop at any bar
MANY_HOLDINGS = 5  # with fewer, valuing closes as a block costs more than it saves

T = TypeVar("T")
# The last valuation: the positions, the bar, their value, and an iterator over later values.
_Cursor: TypeAlias = tuple[Mapping[str, Decimal] | None, int, Decimal, Iterator[Decimal] | None]


@dataclass(frozen=True)
class EquityPoint:
    """The account at one close. Contracts are settled in `cash`, so only shares have a value."""

    timestamp: pd.Timestamp
    cash: Decimal
    holdings_value: Decimal
    equity: Decimal
    positions: dict[str, Decimal]


class Accrual(Protocol):
    """What interest and fees did to the cash, over a block of bars."""

    def change(self, bars: int) -> Decimal:
        """Return the exact change over the first so many bars."""

    def changes(self) -> Floats:
        """Return the change so far at each bar, right to all but the last four bits."""


class _Steps(Generic[T]):
    """A value that holds from one close until it next changes."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.values: list[T] = []

    def at(self, bar: int) -> T:
        return self.values[bisect_right(self.starts, bar) - 1]

    def between(self, start: int, stop: int) -> tuple[list[T], Positions]:
        """Return the values on these closes, and the close at which each starts, then `stop`."""
        first, last = bisect_right(self.starts, start), bisect_left(self.starts, stop)
        return self.values[first - 1 : last], np.array([start, *self.starts[first:last], stop])


class EquityHistory:
    """The account at each close. Only changes are stored, and a close is valued when it is read."""

    def __init__(self, data: MarketData, first: int, multipliers: Mapping[str, Decimal]) -> None:
        self._data, self._first, self._multipliers = data, first, multipliers
        self.count = 0
        self._cash = _Steps[Decimal]()
        self._accruals: dict[int, Accrual] = {}  # added to the step of cash with the same start
        self._positions = _Steps[Mapping[str, Decimal]]()  # contracts times their multipliers
        self._held: Mapping[str, Decimal] | None = None  # the latest positions, as they were given
        self._cursor: list[_Cursor] = []  # one at most

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cursor": []}

    def change(self, cash: Decimal, held: Mapping[str, Decimal]) -> None:
        """Record the balance and positions that hold from the next close on."""
        self._cash.starts.append(self.count)
        self._cash.values.append(cash)
        if held is not self._held:
            self._held = held
            if multipliers := self._multipliers:
                held = {s: multiply(size, multipliers.get(s, 1)) for s, size in held.items()}
            self._positions.starts.append(self.count)
            self._positions.values.append(held)

    def accrue(self, cash: Decimal, accrual: Accrual, bars: int) -> None:
        """Add closes with the positions of the last, over which this cash accrues."""
        self._accruals[self.count] = accrual
        self._cash.starts.append(self.count)
        self._cash.values.append(cash)
        self.count += bars

    def latest(self, cash: Decimal) -> Decimal:
        """This cash plus the holdings at the last close."""
        if not self._held:
            return cash
        return self._equity(cash, self._positions.values[-1], self.count - 1)

    def at(self, bar: int) -> Decimal:
        """The equity at this close."""
        return self._equity(self._balance(bar), self._positions.at(bar), bar)

    def highest(self, start: int, stop: int) -> Decimal:
        """The highest equity at these closes."""
        floats = self._nearest(start, stop)
        return max(self.at(start + bar) for bar in (floats == floats.max()).nonzero()[0].tolist())

    def point(self, bar: int) -> EquityPoint:
        cash, positions = self._balance(bar), self._positions.at(bar)
        holdings, time = self._equity(ZERO, positions, bar), self._data.index[self._first + bar]
        equity, contracts = add(cash, holdings), self.contracts(bar)
        cash = add(cash, total(contracts.values())) if contracts else cash
        sizes = {s: WIDE.divide(positions[s], self._multipliers[s]) for s in contracts}
        holdings = subtract(equity, cash) if contracts else holdings
        return EquityPoint(time, cash, holdings, equity, {**positions, **sizes})

    def contracts(self, bar: int) -> dict[str, Decimal]:
        """Return the value of each contract that was held at this close."""
        positions, data = self._positions.at(bar), self._data
        return {
            symbol: multiply(
                positions[symbol], data.decimals[data.marks[symbol][self._first + bar]]
            )
            for symbol in self._multipliers
            if symbol in positions
        }

    def equity(self) -> "pd.Series[Any]":
        index = self._data.index[self._first : self._first + self.count]
        return pd.Series(self._nearest(0, self.count), index, name="equity")

    def _balance(self, bar: int) -> Decimal:
        step = bisect_right(self._cash.starts, bar) - 1
        start, cash = self._cash.starts[step], self._cash.values[step]
        accrual = self._accruals.get(start)
        return add(cash, accrual.change(bar - start + 1)) if accrual else cash

    @np.errstate(all="ignore")  # an overflow leaves a close in doubt
    def _nearest(self, start: int, stop: int) -> Floats:
        """Return the nearest float to the equity at each of these closes."""
        floats = np.empty(stop - start)
        most = max(map(len, self._positions.between(start, stop)[0]), default=0)
        step = max(CELLS // (most + 1), BARS_AHEAD)
        for first in range(start, stop, step):
            last = min(first + step, stop)
            amounts = self._balances(first, last)
            if most and (holdings := self._holdings(first, last)):
                amounts = amounts.plus(holdings)
            floats[first - start : last - start] = amounts.nearest()
        for bar in np.isnan(floats).nonzero()[0].tolist():
            floats[bar] = self.at(start + bar)
        return floats

    def _balances(self, start: int, stop: int) -> Amounts:
        cash, edges = self._cash.between(start, stop)
        main, rest, _ = Amounts.of(cash).repeat(np.diff(edges))
        if not self._accruals:
            return Amounts(main, rest)
        first = self._cash.starts[bisect_right(self._cash.starts, start) - 1]
        changes = np.zeros(stop - start)
        for step in self._accruals.keys() & [first, *edges[1:-1].tolist()]:
            own = self._accruals[step].changes()[max(start - step, 0) : stop - step]
            changes[max(step - start, 0) :][: len(own)] = own
        return Amounts(main, rest + changes, abs(changes) * 2.0**-48)

    def _holdings(self, start: int, stop: int) -> Amounts | None:
        """Value the holdings at these closes. Return None if there are none."""
        steps, edges = self._positions.between(start, stop)
        if not (symbols := list(chain.from_iterable(steps))):
            return None
        counts, marks = list(map(len, steps)), self._data.marks
        # Each holding of each step has a run of prices, and the runs are laid end to end.
        starts, stops = edges[:-1].repeat(counts), edges[1:].repeat(counts)
        runs = zip(symbols, (starts + self._first).data, (stops + self._first).data, strict=True)
        prices = np.frombuffer(b"".join([marks[symbol][a:b] for symbol, a, b in runs]))
        lengths = stops - starts
        bars = np.arange(len(prices)) + (stops - start - lengths.cumsum()).repeat(lengths)
        units = Amounts.of([size for held in steps for size in held.values()]).repeat(lengths)
        return sums_of_products(units, prices, bars, stop - start)

    def _equity(self, cash: Decimal, positions: Mapping[str, Decimal], bar: int) -> Decimal:
        if len(positions) < MANY_HOLDINGS:
            return value(self._data, positions, self._first + bar, cash)
        # Strip trailing zeros: their count depends on later closes, and would leak the future.
        return add(cash, self._value(positions, bar).normalize(EXACT))

    def _value(self, positions: Mapping[str, Decimal], bar: int) -> Decimal:
        """Value the positions. Closes are mostly read in turn, so the last block is reused."""
        # The cursor is removed while in use, so no thread or interrupt can see it half updated.
        try:
            valued, at, worth, stream = self._cursor.pop()
        except IndexError:
            valued = None
        if valued is not positions or not at <= bar <= at + 1:
            worth, stream = value(self._data, positions, self._first + bar, ZERO), None
        elif bar > at:
            stream = stream or values(self._data, positions, self._first + bar)
            worth = next(stream)
        self._cursor = [(positions, bar, worth, stream)]
        return worth


class EquityCurve(Sequence[EquityPoint]):
    """One point per close."""

    def __init__(self, history: EquityHistory) -> None:
        self._history = history

    def __len__(self) -> int:
        return self._history.count

    @overload
    def __getitem__(self, at: int) -> EquityPoint: ...
    @overload
    def __getitem__(self, at: slice) -> list[EquityPoint]: ...
    def __getitem__(self, at: int | slice) -> EquityPoint | list[EquityPoint]:
        if isinstance(at, slice):
            return list(map(self._history.point, range(len(self))[at]))
        return self._history.point(range(len(self))[at])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<EquityCurve of {len(self):,} points>"


def value(data: MarketData, positions: Mapping[str, Decimal], tick: int, cash: Decimal) -> Decimal:
    """Cash plus the positions at their last closes, at one time."""
    for symbol, quantity in positions.items():
        cash = fma(quantity, data.decimals[data.marks[symbol][tick]], cash)
    return cash


def values(data: MarketData, positions: Mapping[str, Decimal], tick: int) -> Iterator[Decimal]:
    """Yield the value of the positions at every close from `tick` on."""
    for start in range(tick, len(data.timeline), BARS_AHEAD):
        sums, places = _block(data, positions, start, start + BARS_AHEAD)
        yield from map(multiply, sums, repeat(ONE.scaleb(-places, EXACT)))


def _block(
    data: MarketData, positions: Mapping[str, Decimal], start: int, stop: int
) -> tuple[list[int], int]:
    """Return the positions' value at each close as integers, and their count of decimal places."""
    prices, places = as_whole_numbers(np.array([data.marks[s][start:stop] for s in positions]))
    finer = _places(total(positions.values()))  # a sum has as many places as any of its terms
    units = [int(quantity.scaleb(finer, EXACT)) for quantity in positions.values()]
    fits_int64 = prices.dtype != object and sum(map(abs, units)) * int(abs(prices).max()) < 2**63
    kind = np.int64 if fits_int64 else object
    return (np.array(units, kind) @ prices.astype(kind, copy=False)).tolist(), places + finer


def _places(amount: Decimal) -> int:
    return max(-int(amount.as_tuple().exponent), 0)
