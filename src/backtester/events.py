"""What happens in a run, and the order in which it happens."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import tzinfo
from decimal import Decimal
from enum import StrEnum
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Protocol, TypeAlias, TypeVar

import pandas as pd

from backtester.core.errors import ClockError, UsageError, UsageTypeError
from backtester.core.money import (
    EXACT,
    ONE,
    ZERO,
    Exact,
    Number,
    multiply,
    not_negative,
    positive,
    to_count,
    to_exact,
    to_number,
)
from backtester.core.times import Nanos, TimeLike, format_time, timestamps, to_timestamp

ORDER_PRICES = ("limit", "stop", "stop_loss", "take_profit")
ORDER_TRAILS = ("trail", "trailing_stop")

T = TypeVar("T")
_set = object.__setattr__


class Side(StrEnum):
    """The direction of an order. The strings "buy" and "sell" are accepted in its place."""

    BUY = "buy"
    SELL = "sell"

    @property
    def opposite(self) -> "Side":
        return Side.SELL if self is Side.BUY else Side.BUY

    def signed(self, quantity: Decimal) -> Decimal:
        """The change in position from trading `quantity` on this side."""
        return quantity if self is BUY else quantity.copy_negate()


# Used on every order, because on Python 3.11 reading a member from its enum is slow.
BUY, SELL = Side.BUY, Side.SELL


def _stamp(value: object) -> pd.Timestamp:
    return value if type(value) is pd.Timestamp else to_timestamp(value, "timestamp")


def _symbol(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise UsageTypeError(f'A symbol is text such as "AAA", not {value!r}.')
    return str(value)


def _side(value: object) -> Side:
    if type(value) is Side:
        return value
    try:
        return Side(str(value).lower())
    except ValueError:
        raise UsageError(f"side must be Side.BUY or Side.SELL, not {value!r}.") from None


def _time_in_force(value: object) -> str:
    if value not in ("gtc", "day"):
        raise UsageError(f'time_in_force must be "gtc" or "day", not {value!r}.')
    return "day" if value == "day" else "gtc"


def _quantity(value: object) -> Decimal:
    return positive(to_exact(value, "quantity"), "quantity")


@dataclass(frozen=True)
class Trail:
    """How far a trailing stop stays behind the best price: an amount, or a percentage of it."""

    size: Decimal
    is_percent: bool

    @classmethod
    def of(cls, value: "Number | Trail", name: str) -> "Trail":
        if isinstance(value, Trail):
            return value
        if not (isinstance(value, str) and value.rstrip().endswith("%")):
            return cls(positive(to_number(value, name), name), False)
        if not 0 < (size := to_number(value.rstrip()[:-1], name)) < 100:
            raise UsageError(f'{name} must be between "0%" and "100%", not {value!r}.')
        return cls(size, True)

    def stop(self, side: Side, best: Decimal) -> Decimal:
        """Return the stop of an order on this side, when `best` is the best price so far."""
        behind = self.size
        if self.is_percent:
            behind = multiply(best.copy_abs(), behind.scaleb(-2, EXACT))
        return EXACT.add(best, side.signed(behind))

    def __str__(self) -> str:
        return f"{self.size}{'%' * self.is_percent}"


@dataclass(frozen=True, init=False)
class MarketEvent:
    """The notice that bars have closed. It carries no prices: read those from the DataHandle.

    Args:
        timestamp: The time of the bars.
        symbols: The symbols that have a bar at this time.
        previous: The time of the bar before, or None on the table's first bar.
        ends: Those of "day", "week" and "month" that the bar is the last of, by the run's
            `calendar`. None if it has no calendar.

    Example:
        >>> from backtester import MarketEvent
        >>> event = MarketEvent("2024-02-01", ["AAA"], previous="2024-01-31")
        >>> event.starts_month, event.starts_week
        (True, False)
    """

    timestamp: pd.Timestamp
    symbols: tuple[str, ...]
    previous: pd.Timestamp | None
    ends: frozenset[str] | None = None

    def __init__(
        self,
        timestamp: TimeLike,
        symbols: Iterable[str],
        previous: TimeLike | None = None,
        ends: Iterable[str] | None = None,
    ) -> None:
        names = (symbols,) if isinstance(symbols, str) else symbols
        _set(self, "timestamp", _stamp(timestamp))
        _set(self, "symbols", tuple(map(_symbol, names)))
        _set(self, "previous", None if previous is None else _stamp(previous))
        if ends is not None:
            _set(self, "ends", frozenset([ends] if isinstance(ends, str) else ends))

    @property
    def starts_day(self) -> bool:
        """Whether this is the first bar of a calendar day."""
        return self.previous is None or self.previous.date() != self.timestamp.date()

    @property
    def starts_week(self) -> bool:
        """Whether this is the first bar of a week, which runs from Monday to Sunday."""
        before, now = self.previous, self.timestamp
        return before is None or before.isocalendar()[:2] != now.isocalendar()[:2]

    @property
    def starts_month(self) -> bool:
        """Whether this is the first bar of a calendar month."""
        before, now = self.previous, self.timestamp
        return before is None or (before.year, before.month) != (now.year, now.month)

    @property
    def ends_day(self) -> bool:
        """Whether the exchange is scheduled to close during this bar. It needs `calendar=`."""
        return self._ends("day")

    @property
    def ends_week(self) -> bool:
        """Whether this bar ends the week's last scheduled session. It needs `calendar=`."""
        return self._ends("week")

    @property
    def ends_month(self) -> bool:
        """Whether this bar ends the month's last scheduled session. It needs `calendar=`."""
        return self._ends("month")

    def _ends(self, period: str) -> bool:
        if self.ends is None:
            raise UsageError(
                f"Only the exchange's calendar tells in advance which bar ends a {period}. "
                f'Pass calendar="XNYS" (--calendar) or the like, or use starts_{period}.'
            )
        return period in self.ends


class BarTimeline(Protocol):
    """The parts of a MarketData that market events are made from."""

    timeline: Nanos
    zone: tzinfo | None

    @property
    def roster(self) -> list[tuple[str, ...]]: ...

    @property
    def endings(self) -> list[frozenset[str]] | None: ...


def market_events(data: BarTimeline, first: int) -> Iterator[MarketEvent]:
    """Yield an event for each time of the timeline, from the position `first` on.

    The events are built without validation. The bars were validated when they were loaded, and
    doing it again would cost more than the rest of an idle bar.
    """
    stamps, new = timestamps(data.timeline[max(first - 1, 0) :], data.zone), object.__new__
    previous, roster, endings = next(stamps) if first else None, data.roster, data.endings
    for tick, timestamp in enumerate(stamps, first):
        event = new(MarketEvent)
        fields = event.__dict__
        fields["timestamp"] = timestamp
        fields["symbols"] = roster[tick]
        fields["previous"] = previous
        if endings:
            fields["ends"] = endings[tick]
        yield event
        previous = timestamp


@dataclass(frozen=True, init=False)
class OrderEvent:
    """An order to buy or sell a number of shares, which works from the symbol's next open.

    Args:
        timestamp: The present time, `event.timestamp`.
        symbol: What to trade.
        side: `Side.BUY` or `Side.SELL`, or "buy" or "sell".
        quantity: The number of shares, as an integer, a Decimal or a string. To trade a fraction of
            equity, use a TargetEvent.
        limit: The worst price to accept. It makes this a limit order.
        stop: The price that triggers the order. With `limit`, it makes a stop-limit order.
        stop_loss: The price of a stop order that closes the position once this order has filled.
        take_profit: The price of a limit order that does the same. The two cancel each other.
        time_in_force: "gtc" (good till cancelled) or "day".
        trail: Makes this a trailing stop, which follows the best price at this distance: an amount
            such as 2, or a percentage such as "5%". It starts from the last close, or at `stop`.
        trailing_stop: The distance of a trailing stop that closes the position once this order has
            filled. It starts from the fill's price, or at `stop_loss`.
        oco: The name of a one-cancels-other group. The first of its orders to fill cancels the
            rest.
        at_close: Fill at the close of the symbol's next bar, and not at its open.
        trim: If the account cannot carry all of it when it fills, trade as much as it can and drop
            the rest. Otherwise such an order is refused.

    Raises:
        UsageError: If the quantity is a float, it or a trail is not above zero, an exit lies
            on the wrong side of the entry, or two terms do not go together. A price at or below
            zero raises when the order is placed, unless it is for a future.

    Example:
        >>> from backtester import OrderEvent
        >>> print(OrderEvent("2024-01-02", "AAA", "buy", 10, limit=100, stop_loss=95))
        buy 10 AAA, limit 100, stop_loss 95
    """

    timestamp: pd.Timestamp
    symbol: str
    side: Side
    quantity: Decimal
    limit: Decimal | None = None
    stop: Decimal | None = None
    stop_loss: Decimal | None = None
    take_profit: Decimal | None = None
    time_in_force: str = "gtc"
    trail: Trail | None = None
    trailing_stop: Trail | None = None
    oco: str | None = None
    at_close: bool = False
    trim: bool = False

    def __init__(
        self,
        timestamp: TimeLike,
        symbol: str,
        side: Side | str,
        quantity: Exact,
        *,
        limit: Number | None = None,
        stop: Number | None = None,
        stop_loss: Number | None = None,
        take_profit: Number | None = None,
        time_in_force: Literal["gtc", "day"] = "gtc",
        trail: Number | Trail | None = None,
        trailing_stop: Number | Trail | None = None,
        oco: str | None = None,
        at_close: bool = False,
        trim: bool = False,
    ) -> None:
        if trim:
            _set(self, "trim", True)
        if time_in_force != self.time_in_force:  # otherwise the class's default applies
            _set(self, "time_in_force", _time_in_force(time_in_force))
        # The usual values are recognised without a call, as some strategies order on every bar.
        is_count, fields = type(quantity) is int and 0 < quantity < 10**18, self.__dict__
        fields["timestamp"] = timestamp if type(timestamp) is pd.Timestamp else _stamp(timestamp)
        fields["symbol"] = symbol if type(symbol) is str and symbol else _symbol(symbol)
        fields["side"] = side if type(side) is Side else _side(side)
        fields["quantity"] = Decimal(quantity) if is_count else _quantity(quantity)
        has_no_price = limit is stop is stop_loss is take_profit is None
        if has_no_price and trail is trailing_stop is oco is None and at_close is False:
            return
        for name, price in zip(ORDER_PRICES, (limit, stop, stop_loss, take_profit), strict=True):
            if price is not None:
                _set(self, name, to_number(price, name))
        if stop_loss is not None or take_profit is not None:
            self._require_exits_around_entry()
        for name, distance in zip(ORDER_TRAILS, (trail, trailing_stop), strict=True):
            if distance is not None:
                _set(self, name, Trail.of(distance, name))
        if trail is not None and limit is not None:
            raise UsageError("A trailing stop fills at the market. Leave out limit=, or trail=.")
        if oco is not None:
            if not isinstance(oco, str) or not oco:
                raise UsageTypeError(f'oco is the name of a group, such as "exit", not {oco!r}.')
            _set(self, "oco", str(oco))
        if at_close not in (True, False):
            raise UsageTypeError(f"at_close is True or False, not {at_close!r}.")
        if at_close:
            if self.rests:
                raise UsageError("at_close is for market orders. Leave out limit, stop and trail.")
            _set(self, "at_close", True)

    @property
    def rests(self) -> bool:
        """Whether it waits for a price, unlike a market order."""
        return not (self.limit is self.stop is None and self.trail is None)

    @property
    def has_exits(self) -> bool:
        """Whether a stop-loss, a take-profit or a trailing stop is attached."""
        return not (self.stop_loss is self.take_profit is None and self.trailing_stop is None)

    def _require_exits_around_entry(self) -> None:
        for entry in ("limit", "stop"):
            names = [n for n in ("stop_loss", entry, "take_profit") if n in vars(self)]
            prices = [self.side.signed(getattr(self, name)) for name in names]
            if any(first >= second for first, second in itertools.pairwise(prices)):
                sign = " < " if self.side is Side.BUY else " > "
                terms = sign.join(f"{name} {getattr(self, name)}" for name in names)
                raise UsageError(f"A {self.side} order needs {terms}, which does not hold.")

    def __str__(self) -> str:
        given = ((name, getattr(self, name)) for name in (*ORDER_PRICES, *ORDER_TRAILS, "oco"))
        terms = [f"{name} {value}" for name, value in given if value is not None]
        terms += ["at the close"] * self.at_close + ["day"] * (self.time_in_force == "day")
        return ", ".join([f"{self.side} {self.quantity} {self.symbol}", *terms])


@dataclass(frozen=True, init=False)
class CancelEvent:
    """A request to cancel open orders. With neither an id nor a symbol, it cancels them all.

    Args:
        timestamp: The present time, `event.timestamp`.
        order_id: The id of one order, from `data.account.open_orders`.
        symbol: Cancel only the share orders in this symbol.

    Raises:
        UsageError: If `order_id` is not a whole number from 1 up.

    Example:
        >>> from backtester import CancelEvent
        >>> print(CancelEvent("2024-01-02", symbol="AAA"))
        cancel AAA orders
    """

    timestamp: pd.Timestamp
    order_id: int | None
    symbol: str | None

    def __init__(
        self, timestamp: TimeLike, order_id: int | None = None, *, symbol: str | None = None
    ) -> None:
        self.__dict__.update(
            timestamp=_stamp(timestamp),
            order_id=None if order_id is None else to_count(order_id, "order_id", least=1),
            symbol=None if symbol is None else _symbol(symbol),
        )

    def __str__(self) -> str:
        which = f"order {self.order_id}" if self.order_id else f"{self.symbol or 'all'} orders"
        return f"cancel {which}"


@dataclass(frozen=True, init=False)
class TargetEvent:
    """An order to rebalance to fractions of equity. It is sized and filled at the next open.

    Args:
        timestamp: The present time, `event.timestamp`.
        weights: The fraction of equity to hold in each symbol, negative for a short. A holding that
            is left out is closed.

    Raises:
        UsageError: If `weights` is not a mapping or Series of finite numbers.

    Example:
        >>> from backtester import TargetEvent
        >>> print(TargetEvent("2024-01-02", {"AAA": 0.6, "BBB": 0.4}))
        target AAA 0.6, BBB 0.4
    """

    timestamp: pd.Timestamp
    weights: Mapping[str, Decimal]

    def __init__(
        self, timestamp: TimeLike, weights: "Mapping[str, Number] | pd.Series[Any]"
    ) -> None:
        if not isinstance(weights, Mapping | pd.Series):
            raise UsageTypeError(f'weights must be like {{"AAA": 0.5}}, not {weights!r}.')
        exact = {_symbol(s): to_number(w, f"The weight of {s}") for s, w in weights.items()}
        self.__dict__.update(timestamp=_stamp(timestamp), weights=MappingProxyType(exact))

    def __reduce__(self) -> tuple[Any, ...]:
        return TargetEvent, (self.timestamp, dict(self.weights))

    def __hash__(self) -> int:
        return hash((self.timestamp, frozenset(self.weights.items())))

    def __str__(self) -> str:
        held = ", ".join(f"{symbol} {weight}" for symbol, weight in self.weights.items() if weight)
        return f"target {held or 'all cash'}"


@dataclass(frozen=True, init=False)
class FillEvent:
    """The record of a trade. The engine makes these, and lists them in `portfolio.trade_log`.

    Args:
        timestamp: The time of the bar on which it traded.
        symbol: What traded.
        side: `Side.BUY` or `Side.SELL`.
        quantity: The number of shares, above zero.
        fill_price: The price of one share, slippage included.
        commission: The fee, in money.
        slippage: The money lost to slippage. It is already part of `fill_price`.
        order_id: The id of the order that traded. A roll, an expiry or a margin call has none.
        multiplier: The contract's, by which quantity x price becomes money. It is 1 for a share.

    Raises:
        UsageError: If a number is out of range, or a quantity or a cost is a float.

    Example:
        >>> from backtester import FillEvent
        >>> fill = FillEvent("2024-01-03", "AAA", "buy", 10, 100.5, commission=1)
        >>> fill.quantity * fill.fill_price + fill.commission
        Decimal('1006.0')
    """

    timestamp: pd.Timestamp
    symbol: str
    side: Side
    quantity: Decimal
    fill_price: Decimal
    commission: Decimal
    slippage: Decimal
    order_id: int | None
    multiplier: Decimal = ONE

    def __init__(
        self,
        timestamp: TimeLike,
        symbol: str,
        side: Side | str,
        quantity: Exact,
        fill_price: Number,
        commission: Exact,
        slippage: Exact = ZERO,
        order_id: int | None = None,
        multiplier: Number | None = None,
    ) -> None:
        price = to_number(fill_price, "fill_price")
        if multiplier is not None:
            _set(self, "multiplier", positive(to_number(multiplier, "multiplier"), "multiplier"))
        self.__dict__.update(
            timestamp=_stamp(timestamp),
            symbol=_symbol(symbol),
            side=_side(side),
            quantity=_quantity(quantity),
            fill_price=positive(price, "fill_price") if multiplier is None else price,
            commission=not_negative(to_exact(commission, "commission"), "commission"),
            slippage=not_negative(to_exact(slippage, "slippage"), "slippage"),
            order_id=order_id,
        )

    @property
    def units(self) -> Decimal:
        """The money that the trade gains when the price rises by 1: negative for a sale."""
        return multiply(self.side.signed(self.quantity), self.multiplier)


# A FillEvent's fields as a tuple. The engine passes this around, as an event is slow to build.
FillTerms: TypeAlias = tuple[
    pd.Timestamp, str, Side, Decimal, Decimal, Decimal, Decimal, int | None
]
_FILL_TERMS = tuple(FillEvent.__dataclass_fields__)[:-1]


def fill_event(terms: FillTerms, multiplier: Decimal | None = None) -> FillEvent:
    """Build a FillEvent without validation, since its order and its costs were checked."""
    fill = object.__new__(FillEvent)
    fill.__dict__.update(zip(_FILL_TERMS, terms, strict=True))
    if multiplier is not None:
        fill.__dict__["multiplier"] = multiplier
    return fill


Instruction: TypeAlias = OrderEvent | TargetEvent | CancelEvent
Event: TypeAlias = FillEvent | MarketEvent | Instruction

_STAGE_OF: dict[type, str] = {FillEvent: "fills", MarketEvent: "market"}  # the rest are orders


class EventQueue:
    """The order in which things happen: by time, then by stage, then first in first out.

    `STAGES` is the only definition of the order within one timestamp, and the engine plays every
    bar by it:

    1. "open": corporate actions and funding are applied, and loss limits are checked at the open.
    2. "fills": waiting orders trade. A FillEvent has this rank.
    3. "close": equity is marked at the close, and loss limits are checked again.
    4. "market": the strategy is called with the MarketEvent.
    5. "orders": its orders, targets and cancels are submitted.

    Args:
        events: Events to start with, in any order.

    Example:
        >>> from backtester import EventQueue, FillEvent, MarketEvent
        >>> queue = EventQueue([MarketEvent("2024-01-03", ["AAA"])])
        >>> queue.push(FillEvent("2024-01-03", "AAA", "buy", 10, 100, 0))
        >>> [type(queue.pop()).__name__ for _ in range(2)]
        ['FillEvent', 'MarketEvent']
    """

    STAGES: ClassVar[tuple[str, ...]] = ("open", "fills", "close", "market", "orders")

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._heap: list[tuple[int, int, int, Event]] = []
        self._arrivals = itertools.count()
        self._latest: Event | None = None
        for event in events:
            self.push(event)

    @classmethod
    def in_order(cls, by_stage: Mapping[str, T]) -> list[T]:
        """Return the values of `by_stage` in the order in which their stages happen.

        The event loop orders its handlers with this once. Its bars arrive sorted by time, so it
        need not push each event through the heap.
        """
        return [by_stage[stage] for stage in cls.STAGES]

    def push(self, event: Event) -> None:
        """Add an event. Raises ClockError if it is dated before the last event popped."""
        time, latest = event.timestamp.value, self._latest
        if latest is not None and time < latest.timestamp.value:
            raise ClockError(
                f"An event dated {format_time(event.timestamp)} cannot follow one dated "
                f"{format_time(latest.timestamp)}. Time only moves forward."
            )
        rank = self.STAGES.index(_STAGE_OF.get(type(event), "orders"))
        heapq.heappush(self._heap, (time, rank, next(self._arrivals), event))

    def pop(self) -> Event:
        """Remove and return the next event. Raises IndexError if there is none."""
        if not self._heap:
            raise IndexError("The event queue is empty.")
        self._latest = heapq.heappop(self._heap)[-1]
        return self._latest

    def __bool__(self) -> bool:
        return bool(self._heap)
