"""What the desk, the broker and the registrar all work on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from backtester.errors import OrderError
from backtester.execution.funding import exposure
from backtester.execution.orders import Order, OrderBook, OrderState
from backtester.execution.tape import Tape
from backtester.money import exact
from backtester.portfolio import Portfolio
from backtester.risk import RiskLimitError
from backtester.risk.guard import Breach, Guard
from backtester.risk.rules import Holdings, Intent
from backtester.settings import Settings


@dataclass(frozen=True)
class Books:
    tape: Tape
    portfolio: Portfolio
    orders: OrderBook
    guard: Guard
    settings: Settings

    @exact
    def holdings(
        self,
        price: Callable[[str], Decimal],
        pending: Sequence[Intent] = (),
        just_filled: Sequence[Intent] = (),
    ) -> Holdings:
        long, short = exposure(self.portfolio.held, price)
        equity = self.portfolio.cash + long - short
        can_short = self.settings.shorting is not None
        return Holdings(equity, self.portfolio.held, price, pending, just_filled, can_short)

    def refuse(self, order: Order, error: OrderError) -> None:
        state = OrderState.REJECTED
        if isinstance(error, RiskLimitError):
            state = OrderState.DENIED
            self.guard.breaches.append(Breach(self.tape.clock.now, error.rule, str(error)))
        self.orders.move(order, state, str(error))
        if self.settings.on_reject == "raise":
            raise error
