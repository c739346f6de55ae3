"""A broker for LiveGuard."""

import contextlib
import sqlite3
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from backtester import LiveGuard, RiskLimitError, RiskLimits
from backtester.live.account import AccountReading, Working, undated_order
from backtester.live.symbol_state import Sent
from helpers import day

NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)


class Broker:
    """Equity of 10,000 and prices of 100. It shows an order only when a test says so."""

    def __init__(self, path):
        self.path, self.now, self.sent = path, NOON, []
        self.fields = {
            "cash": 10_000,
            "equity": 10_000,
            "positions": {},
            "open_orders": [],
            "prices": {"AAA": 100, "BBB": 100},
        }

    def account(self):
        return {"as_of": self.now, **self.fields}

    def guard(self, options=(), **limits):
        given = {"account": self.account, "state": self.path, "clock": lambda: self.now}
        return LiveGuard(self.sent.append, RiskLimits(**limits), **given | dict(options))

    def wait(self, **time):
        self.now += timedelta(**time)


def decision(guard, order):
    try:
        guard.place(order(day(1)))
    except RiskLimitError as error:
        return error.rule
    return "sent"


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


def reading(open_orders=(), futures=frozenset(), **fields):
    """The guard's reading of that broker's account, with these fields changed."""
    account = Broker(None).account() | {"open_orders": open_orders} | fields
    return AccountReading.of(account, futures)


def sent(side="buy", quantity=10, key="a", until=60, **changes):
    """An order in AAA that has been sent, and does not show yet."""
    order = Working(undated_order("AAA", side, Decimal(quantity), None, None))
    return replace(Sent.of(key, order, Decimal(100), until), **changes)
