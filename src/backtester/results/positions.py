"""What a run's positions earned and weighed, worked out from its ledger."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, pairwise, repeat
from operator import mul
from typing import Any

import numpy as np
import pandas as pd

from backtester.accounting.ledger import Adjustment, Ledger, Trade, cash_flow
from backtester.core.money import ONE, WIDE, ZERO, exact
from backtester.core.times import to_nanos
from backtester.data import MarketData
from backtester.data.bar_table import Floats
from backtester.markets.instruments import Contract


@dataclass(slots=True)
class RoundTrip:
    """A position from flat to flat. Quantities have no sign, and are in the latest shares."""

    symbol: str
    is_long: bool
    opened: int  # in nanoseconds
    closed: int = 0
    held: Decimal = ZERO
    size: Decimal = ZERO  # the most that was held
    entered: Decimal = ZERO  # the quantity that was added, all of which is taken off by the end
    entered_for: Decimal = ZERO  # the sum of price times quantity
    exited_for: Decimal = ZERO

    def move_to(self, held: Decimal, price: Decimal) -> None:
        change, self.held = held - self.held, held
        if change > 0:
            self.entered += change
            self.entered_for += change * price
            self.size = max(self.size, held)
        else:
            self.exited_for -= change * price

    def split_to(self, held: Decimal) -> None:
        self.size = WIDE.divide(self.size * held, self.held)
        self.entered = WIDE.divide(self.entered * held, self.held)
        self.held = held


@exact
def round_trips(ledger: Ledger) -> list[RoundTrip]:
    """Return the positions that were closed, in the order in which they were."""
    held: dict[str, RoundTrip] = {}
    ended = []
    for row in _with_rolls_as_cash(ledger):
        if isinstance(row, Adjustment):
            if row.kind == "split" and row.position_after:
                held[row.symbol].split_to(abs(row.position_after))
            elif not row.position_after and (trip := held.pop(row.symbol, None)):
                worth = WIDE.divide(row.cash, ledger.multipliers.get(row.symbol, ONE))
                trip.exited_for += worth if trip.is_long else -worth
                trip.closed = row.timestamp.value
                ended.append(trip)
            continue
        when, symbol, _, _, price, _, _, _, _, position = row
        if symbol in held and not (position and held[symbol].is_long == (position > 0)):
            ended.append(trip := held.pop(symbol))
            trip.move_to(ZERO, price)
            trip.closed = when
        if position:
            trip = held.setdefault(symbol, RoundTrip(symbol, position > 0, when))
            trip.move_to(abs(position), price)
    return ended


@exact
def trip_profits(ledger: Ledger) -> list[Decimal]:
    """Return the profit of each of `round_trips`. A fill that flips one is split by quantity."""
    ended: list[Decimal] = []
    held: dict[str, tuple[bool, Decimal]] = {}  # whether it is long, and its cash flows so far
    last_ended, multipliers = dict[str, int](), ledger.multipliers
    for row in _with_rolls_as_cash(ledger):
        if isinstance(row, Adjustment):
            _, symbol, _, flow, position, _ = row
            if symbol not in held:  # funding for the bar of an exit is booked after it
                ended[last_ended[symbol]] += flow
                continue
            is_long = held[symbol][0]
        else:
            _, symbol, buys, quantity, price, fee, _, _, _, position = row
            value = quantity * price * multipliers.get(symbol, ONE)
            flow, is_long = -value - fee if buys else value - fee, position > ZERO
        was_long, before = held.pop(symbol, (is_long, ZERO))
        if position and is_long == was_long:
            held[symbol] = is_long, before + flow
            continue
        if position:
            held[symbol] = is_long, (opening := WIDE.divide(flow * abs(position), quantity))
            flow -= opening
        last_ended[symbol] = len(ended)
        ended.append(before + flow)
    return ended


def _with_rolls_as_cash(ledger: Ledger) -> Iterator[tuple[Any, ...]]:
    """Yield the ledger's rows. A roll's two fills leave the position as it was, and become one."""
    return _join_rolls(ledger) if None in ledger.column("order_id") else ledger.rows


def _join_rolls(ledger: Ledger) -> Iterator[tuple[Any, ...]]:
    pairs = pairwise(chain(ledger.rows, [()]))
    for row, following in pairs:
        closes = _has_no_order(row) and not row[-1]
        if not (closes and _has_no_order(following) and following[1] == row[1]):
            yield row
        else:
            next(pairs)
            cash, multiplier = ZERO, ledger.multipliers.get(row[1], ONE)
            for _, _, buys, quantity, price, fee, *_ in (row, following):
                cash -= (quantity if buys else -quantity) * multiplier * price + fee
            yield Adjustment(pd.Timestamp(row[0]), row[1], "roll", cash, following[-1], "")


def _has_no_order(row: tuple[Any, ...]) -> bool:
    return type(row) is tuple and bool(row) and row[7] is None


@exact
def traded_by_bar(ledger: Ledger, index: pd.DatetimeIndex) -> Floats:
    """Return the value bought and sold on each of these bars."""
    values = map(mul, ledger.column("quantity"), ledger.column("price"))
    if ledger.multipliers:
        values = map(mul, values, map(ledger.multipliers.get, ledger.column("symbol"), repeat(1)))
    bars = to_nanos(index).searchsorted(ledger.column("time"))
    return np.asarray(np.bincount(bars, np.abs(list(map(float, values))), len(index)), float)


def values_held(
    entries: Sequence[Trade | Adjustment],
    data: MarketData,
    index: pd.DatetimeIndex,
    contracts: Mapping[str, Contract],
    as_exposure: bool = False,
) -> pd.DataFrame:
    """Return the value of the position in each symbol that was traded, at each of these closes.

    With `as_exposure`, a contract counts for what it does in a weight, whatever its price's sign.
    """
    changes: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for entry in entries:
        event = entry.fill if isinstance(entry, Trade) else entry
        changes[event.symbol].append((event.timestamp.value, float(entry.position_after)))
    times, values = to_nanos(index), {}
    ticks = data.timeline.searchsorted(times)
    for symbol, own in sorted(changes.items()):
        when, positions = zip(*own, strict=True)
        held = np.append(0, positions)[np.searchsorted(when, times, "right")]
        prices = np.asarray(data.marks[symbol])[ticks]
        if contract := contracts.get(symbol):
            prices = (
                contract.exposures(prices) if as_exposure else prices * float(contract.multiplier)
            )
        values[symbol] = held * prices
    return pd.DataFrame(values, index).rename_axis(columns="symbol")


@exact
def profit_by_symbol(
    entries: Iterable[Trade | Adjustment], last_values: "pd.Series[Any]"
) -> "pd.Series[Any]":
    """Return each symbol's cash flows plus the value of what is still held, the best first."""
    flows: dict[str, Decimal] = defaultdict(Decimal)
    for entry in entries:
        if isinstance(entry, Trade):
            flows[entry.fill.symbol] += cash_flow(entry.fill)
        else:
            flows[entry.symbol] += entry.cash
    profits = last_values + [float(flows[symbol]) for symbol in last_values.index]
    return profits.rename("profit").sort_values(ascending=False, kind="stable")
