"""The entries that changed the books, in order."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import pandas as pd

from backtester.events import FillEvent, FillTerms, fill_event
from backtester.money import fma, total

# A trade is stored as its FillTerms, then the cash and the position after it.
_COMMISSION, _SLIPPAGE, _WIDTH = 5, 6, 10


class Trade(NamedTuple):
    fill: FillEvent
    cash_after: Decimal
    position_after: Decimal


class Adjustment(NamedTuple):
    """What a split, a dividend or a delisting did to the books."""

    timestamp: pd.Timestamp
    symbol: str
    kind: str
    cash: Decimal
    position_after: Decimal
    detail: str


def cash_flow(fill: FillEvent) -> Decimal:
    """What a fill adds to cash: negative for a purchase."""
    spent = fma(fill.side.signed(fill.quantity), fill.fill_price, fill.commission)
    return spent.copy_negate()


class Ledger:
    """Trades lie in one flat list, and become objects when read.

    Objects kept for every trade would slow each pass of the garbage collector.
    """

    def __init__(self) -> None:
        self._cells: list[Any] = []
        self._entries: list[Trade | Adjustment] = []  # as far as they have been read
        self._adjustments: list[Adjustment] = []

    def add_trade(self, terms: FillTerms, cash_after: Decimal, position_after: Decimal) -> None:
        self._cells += terms
        self._cells += cash_after, position_after

    def add_adjustment(self, adjustment: Adjustment) -> None:
        self._catch_up()
        self._entries.append(adjustment)
        self._adjustments.append(adjustment)

    @property
    def entries(self) -> Sequence[Trade | Adjustment]:
        self._catch_up()
        return self._entries

    @property
    def adjustments(self) -> list[Adjustment]:
        return list(self._adjustments)

    @property
    def trade_count(self) -> int:
        return len(self._cells) // _WIDTH

    @property
    def commission(self) -> Decimal:
        return total(self._cells[_COMMISSION::_WIDTH])

    @property
    def slippage(self) -> Decimal:
        return total(self._cells[_SLIPPAGE::_WIDTH])

    def _catch_up(self) -> None:
        known = len(self._entries)
        cells = iter(self._cells[(known - len(self._adjustments)) * _WIDTH :])
        rows: Any = zip(*[cells] * _WIDTH, strict=True)
        # Not appended, so that two threads that read at once cannot double an entry.
        self._entries[known:] = [Trade(fill_event(row[:-2]), *row[-2:]) for row in rows]
