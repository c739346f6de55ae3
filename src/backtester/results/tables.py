"""A run's trades and orders as pandas tables of floats. The Portfolio keeps the exact values."""

import math
from collections.abc import Iterable
from decimal import Decimal
from enum import Enum

import pandas as pd

from backtester.accounting.ledger import Adjustment, Ledger, Trade
from backtester.core.money import WIDE
from backtester.orders import Order
from backtester.results.positions import RoundTrip, round_trips, trip_profits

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


def round_trips_table(ledger: Ledger) -> pd.DataFrame:
    def row(trip: RoundTrip, exact_profit: Decimal) -> tuple[object, ...]:
        profit, size = float(exact_profit), float(trip.size)
        opened, closed = (pd.Timestamp(at, tz=ledger.zone) for at in (trip.opened, trip.closed))
        prices = [float(WIDE.divide(v, trip.entered)) for v in (trip.entered_for, trip.exited_for)]
        cost = abs(prices[0]) * size * float(ledger.multipliers.get(trip.symbol, 1))
        return (
            *(trip.symbol, "long" if trip.is_long else "short", opened, closed, profit),
            *(*prices, size, profit / cost if cost else math.nan, closed - opened),
        )

    columns = ["symbol", "direction", "opened", "closed", "profit"]
    columns += ["entry_price", "exit_price", "size", "return", "holding_time"]
    return pd.DataFrame(map(row, round_trips(ledger), trip_profits(ledger)), columns=columns)


def orders_table(orders: Iterable[Order]) -> pd.DataFrame:
    terms = ["symbol", "side", "quantity", "filled", "limit", "stop", "parent", "state", "reason"]
    rows = [
        (o.id, o.event.timestamp, str(o.event), *(_cell(getattr(o, term)) for term in terms))
        for o in (order.status() for order in orders)
    ]
    return pd.DataFrame(rows, columns=["id", "timestamp", "order", *terms]).set_index("id")


def adjustments_table(adjustments: Iterable[Adjustment]) -> pd.DataFrame:
    rows = [list(map(_cell, adjustment)) for adjustment in adjustments]
    return pd.DataFrame(rows, columns=list(Adjustment.__annotations__))


def _cell(value: object) -> object:
    if isinstance(value, Enum):
        return value.value
    return float(value) if isinstance(value, Decimal) else value
