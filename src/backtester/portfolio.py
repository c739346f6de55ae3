"""The ledger: exact cash and positions, and their history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, overload

import numpy as np
import pandas as pd

from backtester.data.sheet import Floats
from backtester.errors import OrderError
from backtester.events import FillEvent
from backtester.money import EXACT, ZERO, exact, spell
from backtester.times import spell_time


class InsufficientCashError(OrderError):
    """An order that costs more than the account can spend."""

    def __init__(self, order: str, when: pd.Timestamp, needed: Decimal, available: Decimal) -> None:
        super().__init__(
            f"On {spell_time(when)}, '{order}' needs {spell(needed)} with costs, but only "
            f"{spell(available)} is available. Order less, or use a TargetEvent whose weights "
            "sum to 1 or less: it is sized at the open."
        )
        self.order, self.when, self.needed, self.available = order, when, needed, available


class InsufficientPositionError(OrderError):
    """A sale of more than is held, while shorting is off."""

    def __init__(self, symbol: str, when: pd.Timestamp, asked: Decimal, held: Decimal) -> None:
        super().__init__(
            f"On {spell_time(when)}, cannot sell {spell(asked)} {symbol}: the account holds "
            f"{spell(held)}. To sell short, pass shorting=Shorting(borrow_bps, gross_limit)."
        )
        self.symbol, self.when, self.asked, self.held = symbol, when, asked, held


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


@dataclass(frozen=True)
class EquityPoint:
    timestamp: pd.Timestamp
    cash: Decimal
    holdings_value: Decimal
    equity: Decimal
    positions: dict[str, Decimal]


class EquityCurve(Sequence[EquityPoint]):
    """One point per close, kept as columns and built when read."""

    def __init__(self, index: pd.DatetimeIndex) -> None:
        self._index = index
        self._cash: list[Decimal] = []
        self._holdings: list[Decimal] = []
        self._positions: list[Mapping[str, Decimal]] = []

    def __len__(self) -> int:
        return len(self._cash)

    @overload
    def __getitem__(self, at: int) -> EquityPoint: ...
    @overload
    def __getitem__(self, at: slice) -> list[EquityPoint]: ...
    def __getitem__(self, at: int | slice) -> EquityPoint | list[EquityPoint]:
        if isinstance(at, slice):
            return [self[bar] for bar in range(len(self))[at]]
        bar = range(len(self))[at]
        cash, holdings = self._cash[bar], self._holdings[bar]
        equity = EXACT.add(cash, holdings)
        return EquityPoint(self._index[bar], cash, holdings, equity, dict(self._positions[bar]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<EquityCurve of {len(self):,} points>"

    def cash(self) -> Floats:
        return np.fromiter(map(float, self._cash), float, len(self))

    def to_series(self) -> "pd.Series[Any]":
        equity = list(map(float, map(EXACT.add, self._cash, self._holdings)))
        return pd.Series(equity, index=self._index[: len(self)], name="equity", dtype=float)


def cash_flow(fill: FillEvent) -> Decimal:
    """What a fill adds to cash: negative for a purchase."""
    spent = EXACT.fma(fill.side.signed(fill.quantity), fill.fill_price, fill.commission)
    return spent.copy_negate()


class Portfolio:
    """Books what it is given. Whether a fill is allowed is decided before it gets here."""

    def __init__(self, cash: Decimal, index: pd.DatetimeIndex) -> None:
        self._cash = cash
        self._positions: dict[str, Decimal] = {}
        self._marked: Mapping[str, Decimal] | None = None
        self._entries: list[Trade | Adjustment] = []
        self._holdings_value = ZERO
        self._borrow_paid = ZERO
        self._curve = EquityCurve(index)

    @property
    def cash(self) -> Decimal:
        return self._cash

    @property
    def equity(self) -> Decimal:
        """Cash plus the holdings at the last close."""
        return EXACT.add(self._cash, self._holdings_value)

    @property
    def positions(self) -> dict[str, Decimal]:
        """Quantity by symbol: negative when short, absent when flat."""
        return dict(self._positions)

    @property
    def trade_log(self) -> list[Trade]:
        return [entry for entry in self._entries if isinstance(entry, Trade)]

    @property
    def adjustments(self) -> list[Adjustment]:
        return [entry for entry in self._entries if isinstance(entry, Adjustment)]

    @property
    def equity_curve(self) -> EquityCurve:
        return self._curve

    # The rest serves the engine, and is not public.

    @property
    def entries(self) -> Sequence[Trade | Adjustment]:
        return self._entries

    @property
    def borrow_paid(self) -> Decimal:
        return self._borrow_paid

    @property
    def held(self) -> Mapping[str, Decimal]:
        """The positions, as one unchanging object until they next change."""
        if self._marked is None:
            self._marked = dict(self._positions)
        return self._marked

    def position(self, symbol: str) -> Decimal:
        return self._positions.get(symbol, ZERO)

    @exact
    def book(self, fill: FillEvent) -> None:
        position = self.position(fill.symbol) + fill.side.signed(fill.quantity)
        self._cash += cash_flow(fill)
        self._set_position(fill.symbol, position)
        self._entries.append(Trade(fill, self._cash, position))

    @exact
    def adjust(self, adjustment: Adjustment) -> None:
        self._cash += adjustment.cash
        self._set_position(adjustment.symbol, adjustment.position_after)
        self._entries.append(adjustment)

    @exact
    def pay_borrow(self, fee: Decimal) -> None:
        self._cash -= fee
        self._borrow_paid += fee

    def mark(self, holdings_value: Decimal) -> None:
        self._holdings_value = holdings_value
        curve = self._curve
        curve._cash.append(self._cash)
        curve._holdings.append(holdings_value)
        curve._positions.append(self.held)

    def _set_position(self, symbol: str, position: Decimal) -> None:
        if position:
            self._positions[symbol] = position
        else:
            self._positions.pop(symbol, None)
        self._marked = None
