"""The trades and corporate actions that changed the account, in order."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from decimal import Decimal
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import pandas as pd

from backtester.core.money import fma, total
from backtester.events import BUY, SELL, FillEvent, FillTerms, fill_event

# A trade is stored as a tuple of these. The time is in nanoseconds.
_COLUMNS = (
    *("time", "symbol", "buys", "quantity", "price", "commission", "slippage", "order_id"),
    *("cash_after", "position_after"),
)


class Trade(NamedTuple):
    """A fill, with the cash and the symbol's position just after it."""

    fill: FillEvent
    cash_after: Decimal
    position_after: Decimal


class Adjustment(NamedTuple):
    """What a corporate action, a funding payment or a roll did to the cash and a position."""

    timestamp: pd.Timestamp
    symbol: str
    kind: str
    cash: Decimal
    position_after: Decimal
    detail: str


def cash_flow(fill: FillEvent) -> Decimal:
    """What a fill adds to `Portfolio.balance`: negative for a purchase."""
    spent = fma(fill.units, fill.fill_price, fill.commission)
    return spent.copy_negate()


class Ledger:
    """Every trade and adjustment of a run.

    Trades are stored as tuples of plain values, which the garbage collector passes over, and become
    objects only when they are read.
    """

    def __init__(self, multipliers: Mapping[str, Decimal], zone: tzinfo | None) -> None:
        self.multipliers, self.zone = multipliers, zone
        self._trades: list[tuple[Any, ...]] = []
        self._entries: list[Trade | Adjustment] = []  # those that have been built so far
        self._adjustments: dict[int, Adjustment] = {}  # by their place among the entries

    def add_trade(self, terms: FillTerms, cash: Decimal, position: Decimal) -> None:
        when, symbol, side, size, price, fee, lost, order_id = terms
        self._trades.append(
            (when.value, symbol, side is BUY, size, price, fee, lost, order_id, cash, position)
        )

    def add_adjustment(self, adjustment: Adjustment) -> None:
        self._adjustments[self._entry_count] = adjustment

    @property
    def entries(self) -> Sequence[Trade | Adjustment]:
        known, count = len(self._entries), self._entry_count
        if known < count:
            trades = self._trades_from(known - bisect_left(list(self._adjustments), known))
            new = [self._adjustments.get(at) or next(trades) for at in range(known, count)]
            # Assigned by position, not appended, so that threads cannot double or lose an entry.
            self._entries[known:count] = new
        return self._entries

    @property
    def rows(self) -> Iterator[tuple[Any, ...] | Adjustment]:
        """`entries`, but each trade is a tuple of what is stored, which is far quicker."""
        trades = iter(self._trades)
        if not self._adjustments:
            return trades
        return (self._adjustments.get(at) or next(trades) for at in range(self._entry_count))

    def column(self, name: str) -> list[Any]:
        """Return one of the stored values for every trade."""
        return list(map(itemgetter(_COLUMNS.index(name)), self._trades))

    @property
    def adjustments(self) -> list[Adjustment]:
        return list(self._adjustments.values())

    @property
    def trade_count(self) -> int:
        return len(self._trades)

    @property
    def commission(self) -> Decimal:
        return total(self.column("commission"))

    @property
    def slippage(self) -> Decimal:
        return total(self.column("slippage"))

    @property
    def _entry_count(self) -> int:
        return self.trade_count + len(self._adjustments)

    def _trades_from(self, first: int) -> Iterator[Trade]:
        multiplier, stamp = self.multipliers.get, cache(partial(pd.Timestamp, tz=self.zone))
        for time, symbol, buys, *terms, cash, position in self._trades[first:]:
            fill: Any = stamp(time), symbol, BUY if buys else SELL, *terms
            yield Trade(fill_event(fill, multiplier(symbol)), cash, position)
