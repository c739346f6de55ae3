"""The second half of the order path: price, risk limits again, funding, fill."""

from collections.abc import Mapping
from decimal import Decimal
from typing import cast

import pandas as pd

from backtester.errors import OrderError
from backtester.events import FillEvent, FillTerms, Side, fill_event
from backtester.execution import exits
from backtester.execution.books import Books
from backtester.execution.costs import borrow_fee, cost_of
from backtester.execution.fills import Bar, rest_of_bar, touch
from backtester.execution.funding import exposure, require_funded
from backtester.execution.orders import FILLED, Order, OrderState, ShareOrder, TargetOrder
from backtester.execution.sizing import UNLIMITED, Sizer
from backtester.execution.tape import Allowance
from backtester.money import ZERO, add, spell, subtract
from backtester.risk.rules import Intent


class Broker:
    _now: pd.Timestamp

    def __init__(self, books: Books) -> None:
        self._books, self._tape, self._orders = books, books.tape, books.orders
        self._clock, self._portfolio = books.tape.clock, books.portfolio
        self._daily = self._clock.data.is_daily
        self._only_needs_cover = not (books.settings.shorting or self._tape.restricts)
        self._filled: list[Intent] = []  # on this bar
        self._last_price: dict[str, Decimal] = {}  # of this bar's fills, before slippage
        self._sizer = Sizer(
            self._tape.open,
            lambda leg: cost_of(self._tape.quote(leg, self._tape.open(leg[0]))),
            self._tape.lot,
            books.settings.shorting,
            lambda symbol, side: self._tape.allowance(symbol, side).quantity,
            books.guard.limits.max_gross_exposure or UNLIMITED,
        )

    def match(self, now: pd.Timestamp) -> None:
        """Make this bar's fills."""
        self._now = now
        self._filled.clear()
        self._last_price.clear()
        orders = [*self._orders.open.values()]
        if len(orders) > 1:
            orders.sort(key=_only_closes)
        for order in orders:
            if not isinstance(order, ShareOrder):
                self._rebalance(cast(TargetOrder, order))
                continue
            price = self._clock.open(order.symbol)
            if order.is_open and order.event.time_in_force == "day":
                self._keep_to_its_day(order, has_bar=price is not None)
            if price is None or not order.is_open:
                continue
            if order.limit is order.stop is order.stop_loss is order.take_profit is None:
                self._fill(order, price)
            else:
                self._work_at_open(order, price)
        if self._orders.open:
            self._work_through_bar()

    def charge_borrow(self, nanos: int) -> None:
        """Pay for carrying the shorts from the last close for this long."""
        if self._portfolio.shorts and (shorting := self._books.settings.shorting):
            owed = exposure(self._portfolio.shorts, self._tape.close).short
            self._portfolio.pay_borrow(borrow_fee(owed, shorting.borrow_bps, nanos))

    def _work_at_open(self, order: ShareOrder, price: Decimal) -> None:
        at_open = Bar(price, price, price, price)
        # A partly filled entry must not go on buying once it is stopped out.
        for exit_order in order.exits:
            self._work(exit_order, at_open)
        self._work(order, at_open)

    def _work_through_bar(self) -> None:
        resting = [
            o for o in self._orders.share_orders() if o.resting and self._clock.has_bar(o.symbol)
        ]
        held = self._portfolio.held
        for order in self._in_order_reached(resting):
            self._work(order, self._open_to(order, held))
        for order in self._orders.share_orders() if self._daily else ():
            if order.session is not None:
                self._expire(order)

    def _in_order_reached(self, resting: list[ShareOrder]) -> list[ShareOrder]:
        """The price is taken to move against the position first, and meets the nearest first."""
        breakouts = {
            order.symbol for order in resting if order.side is Side.BUY and not order.lies_below
        }

        def rank(order: ShareOrder) -> tuple[bool, Decimal]:
            position = self._portfolio.position(order.symbol)
            falls_first = position > 0 or (position == 0 and order.symbol not in breakouts)
            distance = subtract(order.level, self._tape.open(order.symbol)).copy_abs()
            return order.lies_below != falls_first, distance

        return sorted(resting, key=rank)

    def _open_to(self, order: ShareOrder, held_at_open: Mapping[str, Decimal]) -> Bar:
        """A sale of shares that a limit bought on this bar cannot count on the bar's high."""
        bar, entry = self._tape.bar(order.symbol), self._last_price.get(order.symbol)
        needs_them = order.remaining > held_at_open.get(order.symbol, 0)
        sells = order.side is Side.SELL and self._books.settings.shorting is None
        if sells and needs_them and entry is not None and entry < bar.open:
            return rest_of_bar(Side.BUY, entry, True, bar)
        return bar

    def _keep_to_its_day(self, order: ShareOrder, has_bar: bool) -> None:
        """A day order works on the day of its symbol's next bar."""
        today = self._now.date()
        order.session = order.session or (today if has_bar else None)
        if order.session not in (None, today):
            self._expire(order)

    def _expire(self, order: ShareOrder) -> None:
        self._orders.move(order, OrderState.EXPIRED, order.why(f"its day, {order.session}, ended"))

    def _work(self, order: ShareOrder, bar: Bar) -> None:
        if not order.is_open:
            return
        stop = None if order.triggered else order.stop
        price, order.triggered = touch(order.side, order.limit, stop, bar)
        if price is not None and self._fill(order, price):
            for exit_order in order.exits:
                by_limit = price == order.limit and price not in (bar.open, stop)
                self._work(exit_order, rest_of_bar(order.side, price, by_limit, bar))

    def _fill(self, order: ShareOrder, price: Decimal) -> bool:
        """As much as may trade at this market price. False if nothing did."""
        symbol, side, quantity, why_no_more = order.symbol, order.side, order.remaining, ""
        if self._tape.restricts or order.parent:
            quantity, why_no_more = self._allowed(order, price)
            if not quantity:
                return False
        paid, fee, lost = self._tape.quote((symbol, side, quantity), price, order.limit)
        fill = self._now, symbol, side, quantity, paid, fee, lost, order.id
        # With no limit, short or cap to judge, funding comes down to cash and shares that cover it.
        # What they do not cover takes the long way, which words the refusal.
        only_needs_cover = self._only_needs_cover and not self._books.guard.active
        if only_needs_cover and self._portfolio.book_if_covered(fill):
            self._last_price[symbol] = price
        elif not self._execute(order, [fill], {symbol: price}):
            return False
        order.fill_price = paid
        order.filled = add(order.filled, quantity) if order.filled else quantity
        if quantity == order.remaining:
            order.remaining = ZERO
            self._orders.move(order, FILLED)
        else:
            order.remaining = subtract(order.remaining, quantity)
            reason = why_no_more or "the bar had too little volume"
            self._orders.move(order, OrderState.PARTLY_FILLED, reason)
        if self._orders.exits or order.parent or order.stop_loss or order.take_profit:
            exits.after_fill(self._books, order, quantity)
        return True

    def _allowed(self, order: ShareOrder, price: Decimal) -> Allowance:
        if self._tape.rules and self._left_its_lots(order):
            return Allowance(ZERO, "")
        allowed, why_no_more = self._tape.allowance(order.symbol, order.side, price)
        quantity = min(order.remaining, allowed)
        if order.parent is not None:
            quantity = min(quantity, self._portfolio.position(order.symbol).copy_abs())
        if not quantity and self._tape.rules and why_no_more:
            order.note = order.obstacle = why_no_more
        return Allowance(quantity, why_no_more)

    def _left_its_lots(self, order: ShareOrder) -> bool:
        """A split or another sale can leave an order with a quantity that the market refuses."""
        lot, position = self._tape.lot(order.symbol), self._portfolio.position(order.symbol)
        if order.filled or order.parent or lot.fits(order.side, order.remaining, position):
            return False
        reason = f"{spell(order.remaining)} shares no longer fit: {order.symbol} trades in {lot}"
        self._orders.move(order, OrderState.CANCELLED, reason)
        return True

    def _rebalance(self, order: TargetOrder) -> None:
        held = self._portfolio.held
        waiting = (
            order.symbols(held) if order.waiting is None else order.waiting
        ) - self._tape.delisted
        due = frozenset(filter(self._clock.has_bar, waiting))
        if waiting and not due:
            order.waiting = waiting
            return
        topped_up = frozenset(filter(self._clock.has_bar, order.underfunded))
        plan = self._sizer.plan(order.event.weights, due | topped_up, self._portfolio.cash, held)
        prices = {leg.symbol: self._tape.open(leg.symbol) for leg in plan.legs}
        now, quote = self._now, self._tape.quote
        fills = [(now, *leg, *quote(leg, prices[leg.symbol]), order.id) for leg in plan.legs]
        if not self._execute(order, fills, prices):
            return
        order.traded |= bool(fills)
        # A buy that awaits cash may have no bar when the sale brings it.
        passed_over = order.underfunded - topped_up - self._tape.delisted
        order.waiting = waiting - due | plan.capped | passed_over
        if self._tape.rules:
            order.obstacle = f"held back in {', '.join(sorted(plan.capped))}" if plan.capped else ""
        order.underfunded = passed_over | plan.underfunded
        if not order.waiting:
            reason = "rebalanced at the open" if order.traded else "no affordable trade gets closer"
            self._orders.move(order, FILLED, reason)
        elif order.traded:
            reason = f"still to trade: {', '.join(sorted(order.waiting))}"
            self._orders.move(order, OrderState.PARTLY_FILLED, reason)
        for leg in plan.legs:
            exits.cancel_stranded(self._books, leg.symbol)

    def _execute(self, order: Order, terms: list[FillTerms], prices: dict[str, Decimal]) -> bool:
        """Book all the fills, made at these market prices, or refuse the order and book none."""
        books, fills = self._books, list(map(fill_event, terms))

        def price(symbol: str) -> Decimal:
            return prices.get(symbol) or self._last_price.get(symbol) or self._tape.open(symbol)

        try:
            if books.guard.active:
                intents = [_intent(fill, prices[fill.symbol]) for fill in fills]
                books.guard.admit(books.holdings(price, just_filled=self._filled), intents)
            if fills:
                require_funded(order.event, fills, self._portfolio, price, books.settings.shorting)
        except OrderError as error:
            if books.guard.state.tripped:  # it was accepted as an exit, but no longer is one
                self._orders.move(order, OrderState.CANCELLED, "the kill switch is on")
            else:
                books.refuse(order, error)
            return False
        self._last_price |= prices
        if books.guard.active:
            self._filled += intents
        for fill, its_terms in zip(fills, terms, strict=True):
            self._tape.consume(fill)
            self._portfolio.book(its_terms)
        return True


def _intent(fill: FillEvent, price: Decimal) -> Intent:
    return Intent(fill.symbol, fill.side.signed(fill.quantity), price, slippage=fill.slippage)


def _only_closes(order: Order) -> bool:
    """These go last at the open, so that the strategy's own sale finds its shares still there."""
    return order.forced or (isinstance(order, ShareOrder) and order.parent is not None)
