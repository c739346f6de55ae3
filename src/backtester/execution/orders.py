"""The life of an order."""

from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum

from backtester.events import Instruction
from backtester.money import ZERO


class OrderState(StrEnum):
    OPEN = "open"
    PARTLY_FILLED = "partly_filled"
    FILLED = "filled"
    REPLACED = "replaced"
    REJECTED = "rejected"
    UNFILLED = "unfilled"


_WHILE_WORKING = frozenset(OrderState) - {OrderState.OPEN}
# A state that is not a key is final.
TRANSITIONS = {OrderState.OPEN: _WHILE_WORKING, OrderState.PARTLY_FILLED: _WHILE_WORKING}


@dataclass(eq=False, slots=True)
class Order:
    id: int
    event: Instruction
    state: OrderState = OrderState.OPEN
    reason: str = "waiting for the next bar"
    filled: Decimal = ZERO
    # For a target, after its first open: symbols still to trade, and buys that await their cash.
    waiting: frozenset[str] | None = None
    underfunded: frozenset[str] = field(default_factory=frozenset)


class OrderBook:
    """Every order of a run, and those still working, in the order they came."""

    def __init__(self) -> None:
        self.all: list[Order] = []
        self.open: dict[int, Order] = {}

    def add(self, event: Instruction) -> Order:
        order = Order(len(self.all) + 1, event)
        self.all.append(order)
        self.open[order.id] = order
        return order

    def move(self, order: Order, state: OrderState, reason: str) -> None:
        if state not in TRANSITIONS.get(order.state, ()):
            raise RuntimeError(f"Order {order.id} cannot go from {order.state} to {state}.")
        order.state, order.reason = state, reason
        if state not in TRANSITIONS:
            del self.open[order.id]

    def close(self, reason: str) -> None:
        for order in list(self.open.values()):
            self.move(order, OrderState.UNFILLED, reason)

    @property
    def unfilled(self) -> list[Instruction]:
        """What is still working, or was when the run ended."""
        states = (*TRANSITIONS, OrderState.UNFILLED)
        return [order.event for order in self.all if order.state in states]
