"""A broker's account, read from whatever the user's function returns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import pandas as pd

from backtester.errors import UsageError, UsageTypeError
from backtester.events import OrderEvent, Side
from backtester.execution.desk import share_intent
from backtester.execution.orders import ShareOrder
from backtester.money import EXACT, ZERO, Number, exact, not_negative, positive, to_number
from backtester.risk.rules import Intent

UNDATED = pd.Timestamp(0)  # no rule reads an order's time
# A resting sale that was taken for a market order would free room that is not free.
_SPELLINGS = {
    "quantity": ("qty",),
    "filled": ("filled_quantity", "filled_qty"),
    "limit": ("limit_price", "price"),
    "stop": ("stop_price",),
    "type": ("order_type",),
}


@dataclass(frozen=True)
class OpenOrder:
    """An order that is working at the broker, which has filled `filled` of its `quantity`.

    `id` is the broker's. `parent` is the entry's id, for an attached stop-loss or take-profit.
    """

    symbol: str
    side: Side | str
    quantity: Number
    limit: Number | None = None
    stop: Number | None = None
    filled: Number = 0
    id: object = None
    parent: object = None


@dataclass(frozen=True)
class LiveAccount:
    """What `account()` returns. A mapping or any object with these names will do as well.

    Positions are negative when short. `as_of` is when the prices were quoted: one time, or a
    time by symbol. `kill_switch` is filled in by `LiveGuard.observe`.
    """

    cash: Number
    equity: Number
    positions: Mapping[str, Number]
    open_orders: Sequence[Any]
    prices: Mapping[str, Number] = field(repr=False)
    as_of: Any = None
    kill_switch: str | None = None


@dataclass(frozen=True)
class Working:
    """What is left of an open order."""

    event: OrderEvent
    filled: Decimal = ZERO
    id: Any = None
    parent: object = None


@dataclass(frozen=True)
class Reading:
    """An account in exact numbers. Prices are checked on use, so an idle symbol may lack one."""

    cash: Decimal
    equity: Decimal
    positions: dict[str, Decimal]
    working: list[Working]
    prices: dict[str, Any]
    as_of: Any
    kill_switch: str | None

    @classmethod
    def of(cls, account: object) -> "Reading":
        names = "cash", "equity", "positions", "open_orders", "prices"
        cash, equity, positions, orders, prices = _required(account, "The account", *names)
        if not isinstance(prices, Mapping | pd.Series):
            raise UsageTypeError(f'prices must be like {{"AAA": 101.5}}, not {prices!r}.')
        return cls(
            to_number(cash, "cash"),
            positive(to_number(equity, "equity"), "equity"),
            _positions(positions),
            [order for row in _rows(orders, "open_orders") if (order := _working(row))],
            {str(symbol): price for symbol, price in prices.items()},
            _field(account, "as_of"),
            _field(account, "kill_switch"),
        )

    def price(self, symbol: str) -> Decimal:
        if symbol not in self.prices:
            raise UsageError(f"prices has no {symbol}. Quote all that is held, open or ordered.")
        name = f"The price of {symbol}"
        return positive(to_number(self.prices[symbol], name), name)

    def public(self) -> LiveAccount:
        orders = [
            OpenOrder(
                *(e.symbol, e.side, EXACT.add(e.quantity, o.filled), e.limit, e.stop),
                *(o.filled, o.id, o.parent),
            )
            for o in self.working
            for e in [o.event]
        ]
        return LiveAccount(
            self.cash,
            self.equity,
            self.positions,
            orders,
            self.prices,
            self.as_of,
            self.kill_switch,
        )


def intent_of(order: OrderEvent, market: Decimal) -> Intent:
    return share_intent(ShareOrder(order), market)


def undated_order(
    symbol: str, side: Side | str, quantity: Decimal, limit: Number | None, stop: Number | None
) -> OrderEvent:
    return OrderEvent(UNDATED, symbol, side, quantity, limit=limit, stop=stop)


def _field(source: object, name: str) -> Any:
    for spelling in (name, *_SPELLINGS.get(name, ())):
        is_keyed = isinstance(source, Mapping | pd.Series)
        value = source.get(spelling) if is_keyed else getattr(source, spelling, None)  # type: ignore[attr-defined]
        if value is not None:
            return value
    return None


def _required(source: object, what: str, *names: str) -> list[Any]:
    values = [_field(source, name) for name in names]
    if missing := [name for name, value in zip(names, values, strict=True) if value is None]:
        raise UsageError(
            f"{what} (a {type(source).__name__}) lacks {', '.join(missing)}. "
            f"Give a mapping or an object with {', '.join(names)}."
        )
    return values


def _word(value: object) -> str:
    """Brokers' libraries use enums as often as text."""
    return str(getattr(value, "name", value)).lower()


def _rows(rows: object, name: str) -> Iterable[object]:
    if isinstance(rows, pd.DataFrame):
        return [row.dropna() for _, row in rows.iterrows()]
    if isinstance(rows, str) or not isinstance(rows, Iterable):
        raise UsageTypeError(f"{name} must be a list or a mapping, not {rows!r}.")
    return rows.values() if isinstance(rows, Mapping) else rows


@exact
def _positions(positions: object) -> dict[str, Decimal]:
    held: dict[str, Decimal] = defaultdict(Decimal)
    if isinstance(positions, Mapping | pd.Series):
        positions = [{"symbol": symbol, "quantity": size} for symbol, size in positions.items()]
    for row in _rows(positions, "positions"):
        symbol, size = _required(row, "A position", "symbol", "quantity")
        size = to_number(size, f"The position in {symbol}")
        is_short = _word(_field(row, "side")) in ("short", "sell")
        held[str(symbol)] += -abs(size) if is_short else size
    return {symbol: size for symbol, size in held.items() if size}


@exact
def _working(row: object) -> Working | None:
    symbol, side, quantity = _required(row, "An open order", "symbol", "side", "quantity")
    of = f"of an open order in {symbol}"
    quantity = positive(to_number(quantity, f"The quantity {of}"), f"The quantity {of}")
    filled = not_negative(to_number(_field(row, "filled") or 0, f"filled {of}"), f"filled {of}")
    limit, stop = (_level(row, name, of) for name in ("limit", "stop"))
    kind = _word(_field(row, "type") or "market")
    if kind in ("market", "mkt") and _field(row, "type") is not None:
        limit = None  # some brokers put an estimate in `price`
    elif kind != "market" and not (limit or stop):
        raise UsageError(f"An open {kind} order in {symbol} lacks its limit or stop. Give one.")
    if filled >= quantity:
        return None
    event = undated_order(symbol, _word(side), quantity - filled, limit, stop)
    return Working(event, filled, _field(row, "id"), _field(row, "parent") or None)


def _level(row: object, name: str, of: str) -> Decimal | None:
    """Zero is how many brokers say that there is none."""
    return to_number(_field(row, name) or 0, f"The {name} {of}") or None
