"""Orders inside the engine: their states, and the order book that holds them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, tzinfo
from decimal import Decimal
from enum import StrEnum
from typing import Any

import pandas as pd

from backtester.core.money import EXACT, ZERO, format_decimal
from backtester.events import BUY, SELL, Instruction, OrderEvent, Side, TargetEvent, Trail


class OrderState(StrEnum):
    """Where an order stands. OPEN and PARTLY_FILLED are still working, and the rest are final."""

    OPEN = "open"
    PARTLY_FILLED = "partly_filled"
    FILLED = "filled"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    REPLACED = "replaced"
    REJECTED = "rejected"  # it could not be done
    DENIED = "denied"  # a risk limit forbade it
    UNFILLED = "unfilled"


_WHILE_WORKING = frozenset(OrderState) - {OrderState.OPEN}
# A state that is not a key is final.
TRANSITIONS = {OrderState.OPEN: _WHILE_WORKING, OrderState.PARTLY_FILLED: _WHILE_WORKING}


@dataclass(frozen=True)
class OrderStatus:
    """An order as `data.account.open_orders` and `ended_orders` show it.

    The fields from `symbol` on are as they stand after any split, and are None for a target.

    Attributes:
        id: The order's number in the run, from 1.
        event: The OrderEvent or TargetEvent, as it was placed.
        state: Its OrderState.
        reason: Why it is in that state.
        symbol: What it trades.
        side: Whether it buys or sells.
        quantity: The shares ordered.
        filled: The shares traded so far.
        limit: Its limit price, if it has one.
        stop: Its stop price, if it has one. That of a trailing stop moves.
        parent: The id of its entry order, if it is an attached stop-loss or take-profit.

    Example:
        >>> from backtester import Engine, FixedBpsSlippage, FlatCommission, OrderEvent
        >>> from backtester.data.synthetic import random_walk
        >>> class LowBid:
        ...     def on_market_event(self, event, data):
        ...         for order in data.account.open_orders:
        ...             print(order.id, order.state, order.limit)
        ...         return OrderEvent(event.timestamp, "ASSET", "buy", 10, limit=50)
        >>> costs = {"fees": FlatCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> _ = Engine(random_walk(2), LowBid(), initial_cash=10_000, **costs).run()
        1 open 50
    """

    id: int
    event: OrderEvent | TargetEvent
    state: OrderState
    reason: str
    symbol: str | None = None
    side: Side | None = None
    quantity: Decimal | None = None
    filled: Decimal | None = None
    limit: Decimal | None = None
    stop: Decimal | None = None
    parent: int | None = None


OPEN, FILLED = OrderState.OPEN, OrderState.FILLED  # quicker to read than from the enum


class Order:
    """What share orders and targets have in common: an id, a state and the reason for it."""

    # These are the class's until they change, as some strategies order on every bar.
    forced = False  # placed by the kill switch, so the strategy cannot cancel it
    note = "waiting for the next bar"
    obstacle = ""  # what last kept it from filling, under market rules

    def __init__(self, event: OrderEvent | TargetEvent, forced: bool = False) -> None:
        self.event, self.id, self.state, self.is_open, self.forced = event, 0, OPEN, True, forced

    @property
    def reason(self) -> str:
        """Why it is in its state."""
        return self.note

    def why(self, ending: str) -> str:
        """Return the reason for its ending, with any market rule that kept it from filling."""
        return f"{ending}; {self.obstacle}" if self.obstacle else ending

    def status(self) -> OrderStatus:
        return OrderStatus(self.id, self.event, self.state, self.reason)

    def unsettled(self, held: Iterable[str]) -> frozenset[str]:
        """The symbols that it may still trade."""
        raise NotImplementedError


class ShareOrder(Order):
    """An order for a quantity. A split changes its terms, so they are kept beside the event."""

    event: OrderEvent
    fill_price: Decimal  # of its last fill
    parent: "ShareOrder | None" = None
    triggered = False  # the stop has been reached
    session: date | None = None  # the day on which a day order works
    exits: "tuple[ShareOrder, ...]" = ()  # the stop-loss comes first
    limit: Decimal | None = None
    stop: Decimal | None = None
    stop_loss: Decimal | None = None
    take_profit: Decimal | None = None
    trail: Trail | None = None
    trailing_stop: Trail | None = None

    def __init__(self, event: OrderEvent, parent: "ShareOrder | None" = None) -> None:
        self.event, self.id, self.state, self.is_open = event, 0, OPEN, True
        self.symbol, self.side, self.remaining = event.symbol, event.side, event.quantity
        self.filled = ZERO
        # An event holds only the terms that it was given. Four are a time, symbol, side and size.
        self.is_bare = self.is_plain = len(event.__dict__) == 4 and type(event) is OrderEvent
        if self.is_bare:
            return
        self.parent = parent
        self.limit, self.stop = event.limit, event.stop
        self.stop_loss, self.take_profit = event.stop_loss, event.take_profit
        self.trail, self.trailing_stop = event.trail, event.trailing_stop
        # A market order for the next open, with no other order linked to it.
        has_no_price = self.limit is self.stop is self.stop_loss is self.take_profit is None
        has_no_trail = self.trail is self.trailing_stop is None
        self.is_plain = has_no_price and has_no_trail and not (event.oco or event.at_close)

    @property
    def reason(self) -> str:
        return f"filled at {format_decimal(self.fill_price)}" if self.state is FILLED else self.note

    @property
    def resting(self) -> bool:
        """Whether it waits for a price, unlike a market order."""
        return self.limit is not None or self.waits_for_stop

    @property
    def waits_for_stop(self) -> bool:
        return not self.triggered and (self.stop is not None or self.trail is not None)

    @property
    def level(self) -> Decimal:
        """The price that a resting order waits for."""
        return (self.stop if self.waits_for_stop else self.limit) or ZERO

    @property
    def lies_below(self) -> bool:
        """Whether the price must fall to reach it."""
        return self.waits_for_stop == (self.side is Side.SELL)

    def follow(self, price: Decimal) -> None:
        """Tighten a trailing stop to its distance from this price. It never moves back."""
        if self.trail and not self.triggered:
            stop = self.trail.stop(self.side, price)
            self.stop = stop if self.stop is None else min(stop, self.stop, key=self.side.signed)

    def unsettled(self, held: Iterable[str]) -> frozenset[str]:
        return frozenset([self.symbol])

    def status(self) -> OrderStatus:
        quantity = EXACT.add(self.filled, self.remaining)
        terms = self.symbol, self.side, quantity, self.filled, self.limit, self.stop
        parent = self.parent.id if self.parent else None
        return OrderStatus(self.id, self.event, self.state, self.reason, *terms, parent)


class TargetOrder(Order):
    """An order to rebalance to weights. Its symbols may trade on different bars."""

    event: TargetEvent
    traded = False
    waiting: frozenset[str] | None = None  # after its first open: the symbols still to trade
    underfunded: frozenset[str] = frozenset()  # buys that wait for cash from the sales in `waiting`
    inherited: frozenset[str] = frozenset()  # symbols that a replaced target may still buy
    unaffordable: frozenset[str] = frozenset()  # weights that bought nothing

    @property
    def shortfall(self) -> str:
        names = ", ".join(sorted(self.unaffordable))
        return (
            f"the weight of {names} does not pay for the smallest quantity that can be traded. "
            "Raise initial_cash, or pass fractional=True for shares"
        )

    def symbols(self, held: Iterable[str]) -> frozenset[str]:
        """Return the symbols that it may have to trade, given those that are held."""
        return self.inherited.union(held, (s for s, w in self.event.weights.items() if w))

    def unsettled(self, held: Iterable[str]) -> frozenset[str]:
        return self.symbols(held) if self.waiting is None else self.waiting | self.underfunded


class OrderBook:
    """Every order of a run, and those still working, in the order they came.

    A market order that has filled whole is kept as a tuple of plain values until it is read. The
    garbage collector passes over those, and would go through the objects again and again.
    """

    def __init__(self, zone: tzinfo | None) -> None:
        self.count = 0  # of orders, and so the latest id
        self.open: dict[int, Order] = {}
        self.exits: dict[int, ShareOrder] = {}  # the open stop-losses and take-profits
        self.ended: list[Order] = []  # since the strategy's last turn
        self._zone = zone
        self._orders: list[Any] = []
        self._instructions: list[Any] = []  # an id stands for its order's event
        self._orders_read = self._instructions_read = 0

    @property
    def all(self) -> list[Order]:
        orders, count = self._orders, self.count
        for at in range(self._orders_read, count):
            if type(packed := orders[at]) is tuple:
                orders[at] = self._unpacked(at + 1, *packed)
        self._orders_read = count
        return orders

    @property
    def instructions(self) -> list[Instruction]:
        """All that the strategy has submitted."""
        given, count, orders = self._instructions, len(self._instructions), self.all
        for at in range(self._instructions_read, count):
            if type(order_id := given[at]) is int:
                given[at] = orders[order_id - 1].event
        self._instructions_read = count
        return given

    def record(self, instruction: Instruction) -> None:
        """Record an instruction that makes no order."""
        self._instructions.append(instruction)

    def add(self, order: Order, is_instructed: bool = False) -> None:
        self._orders.append(order)
        self.count = order.id = self.count + 1
        self.open[order.id] = order
        if is_instructed:
            self._instructions.append(order.id)

    def attach(self, order: ShareOrder) -> None:
        self.add(order)
        self.exits[order.id] = order

    def move(self, order: Order, state: OrderState, note: str = "") -> None:
        if state not in TRANSITIONS.get(order.state, ()):
            raise RuntimeError(f"Order {order.id} cannot go from {order.state} to {state}.")
        order.state, order.note = state, note
        if state not in TRANSITIONS:
            order.is_open = False
            self.ended.append(self.open.pop(order.id))
            if self.exits:
                self.exits.pop(order.id, None)

    def complete(self, order: ShareOrder) -> None:
        """End an order whose last shares have filled."""
        order.remaining, event, at = ZERO, order.event, order.id - 1
        self.move(order, FILLED)
        if order.is_bare and order.filled is event.quantity and at >= self._orders_read:
            time, buys = event.timestamp.value, order.side is BUY
            self._orders[at] = time, order.symbol, buys, order.filled, order.fill_price

    def _unpacked(
        self, order_id: int, time: int, symbol: str, buys: bool, quantity: Decimal, price: Decimal
    ) -> ShareOrder:
        placed = pd.Timestamp(time, tz=self._zone)
        order = ShareOrder(OrderEvent(placed, symbol, BUY if buys else SELL, quantity))
        order.id, order.state, order.is_open = order_id, FILLED, False
        order.filled, order.remaining, order.fill_price = quantity, ZERO, price
        return order

    def share_orders(self, symbol: str | None = None) -> list[ShareOrder]:
        orders = (order for order in self.open.values() if isinstance(order, ShareOrder))
        return [order for order in orders if symbol in (None, order.symbol)]

    def close(self, reason: str) -> None:
        for order in list(self.open.values()):
            self.move(order, OrderState.UNFILLED, order.why(reason))

    @property
    def unfilled(self) -> list[OrderEvent | TargetEvent]:
        """What is still working, or was when the run or its symbol ended."""
        return [o.event for o in self.all if o.is_open or o.state is OrderState.UNFILLED]
