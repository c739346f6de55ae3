"""The one path that every order takes: validation, funding, fill."""

from collections.abc import Iterator
from decimal import Decimal

from backtester.data import Clock, UnknownSymbolError
from backtester.errors import OrderError
from backtester.events import FillEvent, Instruction, OrderEvent, TargetEvent
from backtester.execution.costs import Costs, Quote, borrow_fee
from backtester.execution.funding import exposure, require_funded
from backtester.execution.orders import Order, OrderBook, OrderState
from backtester.execution.sizing import Leg, Sizer
from backtester.money import ONE, ROUND_DOWN, SMALLEST_FRACTION, WEIGHT_NOISE, exact
from backtester.portfolio import InsufficientCashError, InsufficientPositionError, Portfolio
from backtester.risk import RiskLimitError
from backtester.settings import Settings


class Broker:
    def __init__(
        self, clock: Clock, portfolio: Portfolio, book: OrderBook, settings: Settings
    ) -> None:
        self._clock, self._portfolio, self._book, self._settings = clock, portfolio, book, settings
        self._costs = Costs(settings.fees, settings.slippage)
        self._sizer = Sizer(
            self._opening_price,
            lambda leg: self._quote(leg).cost,
            SMALLEST_FRACTION if settings.fractional else ONE,
            settings.shorting,
        )
        self._opening_prices: dict[str, Decimal] = {}

    def submit(self, event: Instruction) -> None:
        order = self._book.add(event)
        try:
            if isinstance(event, TargetEvent):
                self._validate_target(event)
                self._replace_targets(order)
            else:
                self._validate_order(event)
        except OrderError as error:
            self._reject(order, error)

    def match(self) -> Iterator[FillEvent]:
        """This open's fills. The caller books each before it asks for the next."""
        self._opening_prices.clear()
        for order in list(self._book.open.values()):
            try:
                if isinstance(order.event, TargetEvent):
                    yield from self._fill_target(order, order.event)
                elif self._clock.has_bar(order.event.symbol):
                    yield from self._fill_order(order, order.event)
            except OrderError as error:
                self._reject(order, error)

    def charge_borrow(self, nanos: int) -> None:
        """Pay for carrying the shorts from the last close for this long."""
        shorts = {s: quantity for s, quantity in self._portfolio.held.items() if quantity < 0}
        if shorts and (shorting := self._settings.shorting):
            value = exposure(shorts, self._last_close).short
            self._portfolio.pay_borrow(borrow_fee(value, shorting.borrow_bps, nanos))

    def _reject(self, order: Order, error: OrderError) -> None:
        self._book.move(order, OrderState.REJECTED, str(error))
        if self._settings.on_reject == "raise":
            raise error

    def _require_listed(self, symbol: str) -> None:
        if symbol not in self._clock.seen:
            raise UnknownSymbolError(symbol, self._clock.seen)

    def _validate_order(self, event: OrderEvent) -> None:
        self._require_listed(event.symbol)
        if not self._settings.fractional and event.quantity != int(event.quantity):
            raise OrderError(
                f"'{event}' is not a whole number of shares. Pass fractional=True to allow that, "
                "or use a TargetEvent for a share of equity."
            )

    @exact
    def _validate_target(self, event: TargetEvent) -> None:
        weights = {symbol: weight for symbol, weight in event.weights.items() if weight}
        shorting, equity = self._settings.shorting, self._portfolio.equity
        for symbol, weight in weights.items():
            self._require_listed(symbol)
            if weight < 0 and shorting is None:
                held = self._portfolio.position(symbol)
                short = ROUND_DOWN.divide(-weight * equity, self._last_close(symbol))
                asked = held + short // self._sizer.lot * self._sizer.lot
                raise InsufficientPositionError(symbol, event.timestamp, asked, held)
        long, short = exposure(weights, lambda _: ONE)
        if long > WEIGHT_NOISE:
            raise InsufficientCashError(str(event), event.timestamp, long * equity, equity)
        if shorting and long + short > shorting.gross_limit * WEIGHT_NOISE:
            raise RiskLimitError("gross weight", long + short, shorting.gross_limit)

    def _replace_targets(self, newest: Order) -> None:
        for order in list(self._book.open.values()):
            if isinstance(order.event, TargetEvent) and order is not newest:
                self._book.move(order, OrderState.REPLACED, f"replaced by order {newest.id}")

    def _fill_order(self, order: Order, event: OrderEvent) -> list[FillEvent]:
        fills = self._funded_fills(order, [Leg(event.symbol, event.side, event.quantity)])
        order.filled = event.quantity
        self._book.move(order, OrderState.FILLED, "filled at the open")
        return fills

    def _fill_target(self, order: Order, event: TargetEvent) -> list[FillEvent]:
        held = self._portfolio.held
        if order.waiting is None:
            order.waiting = frozenset(held).union(s for s, w in event.weights.items() if w)
        due = frozenset(filter(self._clock.has_bar, order.waiting))
        if order.waiting and not due:
            return []
        topped_up = frozenset(filter(self._clock.has_bar, order.underfunded))
        plan = self._sizer.plan(event.weights, due | topped_up, self._portfolio.cash, held)
        fills = self._funded_fills(order, plan.legs)
        order.waiting -= due
        order.underfunded = order.underfunded - topped_up | plan.underfunded
        if order.waiting:
            missing = ", ".join(sorted(order.waiting))
            self._book.move(order, OrderState.PARTLY_FILLED, f"waiting for a bar of {missing}")
        else:
            traded = fills or order.state is OrderState.PARTLY_FILLED
            reason = "rebalanced at the open" if traded else "no affordable trade gets closer"
            self._book.move(order, OrderState.FILLED, reason)
        return fills

    def _funded_fills(self, order: Order, legs: list[Leg]) -> list[FillEvent]:
        fills = [FillEvent(self._clock.now, *leg, *self._quote(leg), order.id) for leg in legs]
        if fills:
            shorting = self._settings.shorting
            require_funded(order.event, fills, self._portfolio, self._opening_price, shorting)
        return fills

    def _quote(self, leg: Leg) -> Quote:
        volume = self._clock.latest(leg.symbol, "volume")
        price = self._opening_price(leg.symbol)
        return self._costs.quote(leg.side, leg.quantity, price, None if volume.is_nan() else volume)

    def _opening_price(self, symbol: str) -> Decimal:
        """The open, or the last close of a symbol that has no bar now."""
        if symbol not in self._opening_prices:
            field = "open" if self._clock.has_bar(symbol) else "close"
            self._opening_prices[symbol] = self._clock.latest(symbol, field)
        return self._opening_prices[symbol]

    def _last_close(self, symbol: str) -> Decimal:
        return self._clock.latest(symbol, "close")
