"""What a strategy may know of its own account."""

from collections.abc import Mapping
from decimal import Decimal
from types import MappingProxyType

from backtester.events import Instruction
from backtester.execution.orders import OrderBook
from backtester.portfolio import Portfolio


class Account:
    """A read-only view of the books, as of the present close."""

    __slots__ = ("_book", "_portfolio")

    def __init__(self, portfolio: Portfolio, book: OrderBook) -> None:
        self._portfolio, self._book = portfolio, book

    @property
    def cash(self) -> Decimal:
        return self._portfolio.cash

    @property
    def equity(self) -> Decimal:
        return self._portfolio.equity

    @property
    def positions(self) -> Mapping[str, Decimal]:
        """Quantity by symbol: negative when short, absent when flat."""
        return MappingProxyType(self._portfolio.held)

    @property
    def open_orders(self) -> tuple[Instruction, ...]:
        return tuple(order.event for order in self._book.open.values())
