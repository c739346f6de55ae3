"""A run's books as pandas tables. They hold floats; the Portfolio keeps the exact values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import pandas as pd

from backtester.events import OrderEvent
from backtester.execution.orders import Order
from backtester.portfolio import Trade, cash_flow

TRADE_NUMBERS = ["quantity", "fill_price", "commission", "slippage"]


def trades_table(trades: Iterable[Trade]) -> pd.DataFrame:
    rows = [
        (
            *(fill.timestamp, fill.symbol, fill.side.value),
            *(float(getattr(fill, name)) for name in TRADE_NUMBERS),
            *(float(cash), float(position), fill.order_id),
        )
        for fill, cash, position in trades
    ]
    after = ["cash_after", "position_after", "order_id"]
    return pd.DataFrame(rows, columns=["timestamp", "symbol", "side", *TRADE_NUMBERS, *after])


def orders_table(orders: Iterable[Order]) -> pd.DataFrame:
    columns = [
        "id",
        "timestamp",
        "order",
        "symbol",
        "side",
        "quantity",
        "filled",
        "state",
        "reason",
    ]
    return pd.DataFrame(list(map(_order_row, orders)), columns=columns).set_index("id")


def _order_row(order: Order) -> dict[str, Any]:
    event = order.event
    row = {"id": order.id, "timestamp": event.timestamp, "order": str(event)}
    if isinstance(event, OrderEvent):
        row |= {"symbol": event.symbol, "side": event.side.value}
        row |= {"quantity": float(event.quantity), "filled": float(order.filled)}
    return row | {"state": order.state.value, "reason": order.reason}


@dataclass
class _OpenTrip:
    opened: pd.Timestamp
    direction: str
    profit: Fraction = Fraction(0)


def round_trips_table(trades: Iterable[Trade]) -> pd.DataFrame:
    columns = ["symbol", "direction", "opened", "closed", "profit"]
    return pd.DataFrame(list(_round_trips(trades)), columns=columns)


def _round_trips(trades: Iterable[Trade]) -> Iterator[tuple[Any, ...]]:
    """From flat to flat. A fill that flips a position is shared between two trips by quantity."""
    trips: dict[str, _OpenTrip] = {}
    for fill, _, position in trades:
        flow = Fraction(cash_flow(fill))
        direction = "long" if position > 0 else "short"
        trip = trips.setdefault(fill.symbol, _OpenTrip(fill.timestamp, direction))
        if position and direction == trip.direction:
            trip.profit += flow
            continue
        opening = flow * abs(Fraction(position)) / Fraction(fill.quantity)
        profit = float(trip.profit + flow - opening)
        yield fill.symbol, trip.direction, trip.opened, fill.timestamp, profit
        del trips[fill.symbol]
        if position:
            trips[fill.symbol] = _OpenTrip(fill.timestamp, direction, opening)
