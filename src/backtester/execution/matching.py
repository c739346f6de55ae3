"""Fill open orders: find the price, check the risk limits again, check buying power, trade."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache, partial
from typing import cast

import pandas as pd

from backtester.accounting.buying_power import require_funded, require_margin
from backtester.accounting.portfolio import InsufficientCashError
from backtester.core.errors import OrderError
from backtester.core.money import ROUND_DOWN, ZERO, add, fma, format_decimal, multiply, subtract
from backtester.events import FillEvent, FillTerms, MarketEvent, Side, fill_event
from backtester.execution import exits
from backtester.execution.carry import Carry
from backtester.execution.clearing import Clearing
from backtester.execution.fills import Bar, rest_of_bar, touch, touch_trailing
from backtester.execution.run_state import RunState
from backtester.execution.sizing import UNLIMITED, Sizer
from backtester.execution.totals import FillTotals, cash_is_the_limit
from backtester.execution.venue import VolumeAllowance
from backtester.markets.costs import cost_of
from backtester.orders import FILLED, Order, OrderState, ShareOrder, TargetOrder
from backtester.risk.rules import Intent

DUST = Decimal("1e-6")  # a smaller weight is rounding, which nobody expects to be bought
CRUMB = Decimal("0.01")  # an order that is trimmed to less than this share is not worth its fee


class Matcher:
    """Matches the open orders against each bar, at its open, through its range and at its close."""

    _now: pd.Timestamp

    def __init__(self, run: RunState, carry: Carry, clearing: Clearing | None) -> None:
        self._carry, self._clearing, self._terms = carry, clearing, run.venue.terms
        self._run, self._venue, self._orders = run, run.venue, run.orders
        self._clock, self._portfolio, self._risk = run.venue.clock, run.portfolio, run.risk
        self._daily = self._clock.data.is_daily
        self._overlap = overlap = run.overlap
        self._may_wait = bool(overlap or self._clock.data.sometimes_suspended)
        self._totals = FillTotals(run, self._latest_price)
        # Fills that only the cash decides bypass the totals, which check the cash in any case.
        self._cash_decides = cash_is_the_limit(run) and not overlap
        # This bar's fills, and their value by symbol and side. Only `max_order_value` needs them.
        self._counts_fills = run.risk.limits.max_order_value is not None
        self._filled: list[Intent] = []
        self._traded: dict[tuple[str, Side], Decimal] = {}
        self._last_price: dict[str, Decimal] = {}  # of this bar's fills, before slippage
        self._opens = cache(self._venue.open)  # for one target, whose sizing asks for each often
        self._sizer = Sizer(
            self._opens,
            lambda leg: cost_of(self._venue.quote(leg, self._opens(leg[0]))),
            self._venue.lot,
            self._terms,
            lambda symbol, side: self._venue.allowance(symbol, side).quantity,
            run.risk.limits.max_gross_exposure or UNLIMITED,
        )

    def match(self, bar: MarketEvent) -> None:
        """Make this bar's fills."""
        self._now = bar.timestamp
        if self._totals.is_counting:
            self._totals.restart()
        if self._filled:
            self._filled, self._traded = [], {}
        self._last_price.clear()
        if clearing := self._clearing:
            clearing.before_orders()
        orders = [*self._orders.open.values()]
        if len(orders) > 1 and (self._orders.exits or self._risk.tripped):
            orders.sort(key=_only_closes)
        for order in orders:
            if not isinstance(order, ShareOrder):
                self._rebalance(cast(TargetOrder, order))
                continue
            if not order.is_bare and order.is_open and order.event.time_in_force == "day":
                self._keep_to_its_day(order)
            if not order.is_open or (price := self._clock.open(order.symbol)) is None:
                continue
            if self._may_wait and not self._can_trade(order, order.symbol):
                continue
            if order.is_plain:
                self._fill(order, price)
            elif not order.event.at_close:
                self._work_at_open(order, price)
        if clearing:
            clearing.check_margin_at_open()
            self._carry.note_positions()
        if self._orders.open:
            self._work_through_bar()
        if clearing:
            clearing.check_margin_in_bar()
            self._carry.before_close()
        if self._orders.open:
            self._work_at_close()
        if clearing:
            clearing.after_orders()
        if self._overlap:
            self._overlap.release()

    def _is_in_time(self, order: Order, symbol: str) -> bool:
        """Whether the symbol has a bar now, which opened while the order was working."""
        overlap = self._overlap
        return self._clock.has_bar(symbol) and (not overlap or overlap.works(order, symbol))

    def _can_trade(self, order: Order, symbol: str) -> bool:
        return self._is_in_time(order, symbol) and not self._clock.is_suspended(symbol)

    def _work_at_open(self, order: ShareOrder, price: Decimal) -> None:
        at_open = Bar(price, price, price, price)
        # A partly filled entry must not go on buying once it is stopped out.
        for exit_order in order.exits:
            self._work(exit_order, at_open)
        self._work(order, at_open)

    def _work_through_bar(self) -> None:
        resting = [
            o for o in self._orders.share_orders() if o.resting and self._can_trade(o, o.symbol)
        ]
        held, unchecked = self._portfolio.held, self._clearing
        for order in self._worst_of_groups(self._in_order_reached(resting), held):
            position = held.get(order.symbol)
            if unchecked and position and order.lies_below != (position > 0):
                # The move against the positions came first, so a margin call goes before a profit.
                unchecked.check_margin_in_bar()
                unchecked = None
            self._work(order, self._open_to(order, held))

    def _work_at_close(self) -> None:
        due = [order for order in self._orders.share_orders() if order.event.at_close]
        if due:
            self._totals.restart()
            self._last_price |= {s: self._venue.close(s) for s in self._portfolio.held}
        for order in due:
            if order.is_open and self._can_trade(order, order.symbol):
                self._fill(order, self._venue.close(order.symbol))
        for order in self._orders.share_orders() if self._daily else ():
            if order.session is not None:
                self._expire(order)

    def _in_order_reached(self, resting: list[ShareOrder]) -> list[ShareOrder]:
        """Sort limit and stop orders in the order in which the price reaches them.

        The price is assumed to move against the position first, and to reach nearer orders before
        farther ones.
        """
        breakouts = {
            order.symbol for order in resting if order.side is Side.BUY and not order.lies_below
        }

        def rank(order: ShareOrder) -> tuple[bool, Decimal]:
            position = self._portfolio.position(order.symbol)
            falls_first = position > 0 or (position == 0 and order.symbol not in breakouts)
            distance = subtract(order.level, self._venue.open(order.symbol)).copy_abs()
            return order.lies_below != falls_first, distance

        return sorted(resting, key=rank)

    def _worst_of_groups(
        self, resting: list[ShareOrder], held: Mapping[str, Decimal]
    ) -> list[ShareOrder]:
        """Where the bar reaches several orders of a one-cancels-other group, put the worst first.

        That is the one that has lost the most by the close. Of those that the price reaches by
        moving the same way, only the nearest can have been first.
        """
        losses: dict[str, dict[tuple[str, bool], tuple[Decimal, int]]] = defaultdict(dict)
        for at, order in enumerate(resting):
            if not order.event.oco:
                continue
            bar = self._open_to(order, held)
            if (price := _reached(order, bar)[0]) is not None:
                units = multiply(order.remaining, self._terms.multiplier(order.symbol))
                loss = multiply(order.side.signed(units), subtract(price, bar.close))
                losses[order.event.oco].setdefault((order.symbol, order.lies_below), (loss, at))
        for group in losses.values():
            first, (_, worst) = min(at for _, at in group.values()), max(group.values())
            resting[first], resting[worst] = resting[worst], resting[first]
        return resting

    def _open_to(self, order: ShareOrder, held_at_open: Mapping[str, Decimal]) -> Bar:
        """Return the part of the bar that the order may trade on.

        A sale of shares that a limit order bought on this bar cannot use the bar's high, which may
        have come before the purchase.
        """
        bar, entry = self._venue.bar(order.symbol), self._last_price.get(order.symbol)
        needs_them = order.remaining > held_at_open.get(order.symbol, 0)
        sells = order.side is Side.SELL and not self._terms.can_short(order.symbol)
        if sells and needs_them and entry is not None and entry < bar.open:
            return rest_of_bar(Side.BUY, entry, True, bar)
        return bar

    def _keep_to_its_day(self, order: ShareOrder) -> None:
        """Tie a day order to the day of its symbol's next bar, and expire it after that day."""
        today, has_bar = self._now.date(), self._is_in_time(order, order.symbol)
        order.session = order.session or (today if has_bar else None)
        if order.session not in (None, today):
            self._expire(order)

    def _expire(self, order: ShareOrder) -> None:
        self._orders.move(order, OrderState.EXPIRED, order.why(f"its day, {order.session}, ended"))

    def _work(self, order: ShareOrder, bar: Bar) -> None:
        if not order.is_open:
            return
        stop = None if order.triggered else order.stop
        price, order.triggered = _reached(order, bar)
        if order.trail:
            order.follow(bar.low if order.side is Side.BUY else bar.high)
        if price is not None and self._fill(order, price):
            if self._clearing and bar.high != bar.low:
                self._carry.note_positions()
            for exit_order in order.exits:
                by_limit = price == order.limit and price not in (bar.open, stop)
                self._work(exit_order, rest_of_bar(order.side, price, by_limit, bar))

    def _fill(self, order: ShareOrder, price: Decimal) -> bool:
        """Fill as much of the order as may trade at this market price. Return whether any did."""
        symbol, side, quantity, why_no_more = order.symbol, order.side, order.remaining, ""
        if self._venue.restricts or order.parent:
            quantity, why_no_more = self._allowed(order, price)
            if not quantity:
                return False
        if order.event.trim and not (quantity := self._trimmed(order, quantity, price)):
            self._orders.move(order, OrderState.CANCELLED, "the account has no room for it")
            return False
        paid, fee, lost = self._venue.quote((symbol, side, quantity), price, order.limit)
        fill = self._now, symbol, side, quantity, paid, fee, lost, order.id
        if self._cash_decides and not self._risk.tripped and self._portfolio.apply_if_covered(fill):
            self._last_price[symbol] = price
            if self._venue.restricts:
                self._venue.consume(self._event(fill))
        elif not self._execute(order, [fill], {symbol: price}):
            return False
        order.fill_price = paid
        order.filled = add(order.filled, quantity) if order.filled else quantity
        if quantity == order.remaining:
            self._orders.complete(order)
        else:
            order.remaining = subtract(order.remaining, quantity)
            reason = why_no_more or "the bar had too little volume"
            self._orders.move(order, OrderState.PARTLY_FILLED, reason)
        if self._orders.exits or not order.is_plain:
            exits.after_fill(self._run, order, quantity, price)
        return True

    def _record(self, fill: FillEvent, price: Decimal) -> None:
        self._venue.consume(fill)
        if self._overlap:
            self._overlap.record(fill)
        if self._counts_fills:
            self._filled.append(intent := self._terms.valued(_intent(fill, price)))
            key, value = (fill.symbol, fill.side), fma(fill.quantity, intent.price, fill.slippage)
            self._traded[key] = add(self._traded.get(key, ZERO), value)

    def _trimmed(self, order: ShareOrder, quantity: Decimal, price: Decimal) -> Decimal:
        """Return as much of `quantity` as the account can carry, and cut the order down to that."""

        def is_refused(size: Decimal) -> bool:
            leg = order.symbol, order.side, size
            fill = self._event((self._now, *leg, *self._venue.quote(leg, price, order.limit), 0))
            try:
                self._require_funded(order, [fill], self._pricer([fill], {order.symbol: price}))
            except OrderError:
                return True
            return False

        if not is_refused(quantity):
            return quantity
        minimum, step = self._venue.lot(order.symbol)
        lots = range(1, int(ROUND_DOWN.divide(quantity, step)) + 1)
        most = multiply(step, bisect_left(lots, True, key=lambda n: is_refused(multiply(step, n))))
        order.remaining = most if most >= max(minimum, multiply(quantity, CRUMB)) else ZERO
        return order.remaining

    def _allowed(self, order: ShareOrder, price: Decimal) -> VolumeAllowance:
        if self._venue.rules and self._left_its_lots(order):
            return VolumeAllowance(ZERO, "")
        allowed, why_no_more = self._venue.allowance(order.symbol, order.side, price)
        quantity = min(order.remaining, allowed)
        if order.parent is not None:
            quantity = min(quantity, self._portfolio.position(order.symbol).copy_abs())
        if not quantity and self._venue.rules and why_no_more:
            order.note = order.obstacle = why_no_more
        return VolumeAllowance(quantity, why_no_more)

    def _left_its_lots(self, order: ShareOrder) -> bool:
        """Cancel the order if a split or a sale has left it a quantity that the market refuses."""
        lot, position = self._venue.lot(order.symbol), self._portfolio.position(order.symbol)
        if order.filled or order.parent or lot.fits(order.side, order.remaining, position):
            return False
        left = format_decimal(order.remaining)
        reason = f"{left} shares no longer fit: {order.symbol} trades in {lot}"
        self._orders.move(order, OrderState.CANCELLED, reason)
        return True

    def _rebalance(self, order: TargetOrder) -> None:
        self._opens.cache_clear()
        if order.waiting is None:
            order.waiting = order.symbols(self._portfolio.held)
        order.waiting -= self._venue.delisted
        symbols = order.waiting | order.underfunded
        can_trade = partial(self._can_trade, order) if self._may_wait else self._clock.has_bar
        ready = frozenset(filter(can_trade, symbols))
        if order.waiting and ready.isdisjoint(order.waiting):
            return
        if not (overlap := self._overlap) or not ready:
            self._trade_toward(order, ready, self._sizer)
            return
        for deadline in sorted(set(map(overlap.deadline, ready))):
            sizer = replace(
                self._sizer,
                market=partial(overlap.price, deadline=deadline),
                equity=overlap.equity(deadline),
                set_aside=overlap.set_aside(order, deadline),
            )
            opening = frozenset(s for s in ready if overlap.deadline(s) == deadline)
            if order.is_open:
                self._trade_toward(order, opening, sizer)

    def _trade_toward(self, order: TargetOrder, symbols: frozenset[str], sizer: Sizer) -> None:
        """Trade these of a target's symbols, whose bars opened together."""
        weights = order.event.weights
        plan = sizer.plan(weights, symbols, self._portfolio.balance, self._portfolio.held)
        prices = {leg.symbol: self._opens(leg.symbol) for leg in plan.legs}
        now, quote = self._now, self._venue.quote
        fills = [(now, *leg, *quote(leg, prices[leg.symbol]), order.id) for leg in plan.legs]
        if not self._execute(order, fills, prices):
            return
        order.traded |= bool(fills)
        # A buy that waits for a sale's cash is kept if its symbol has no bar when the sale fills.
        passed_over = order.underfunded - symbols - self._venue.delisted
        order.underfunded = passed_over | plan.underfunded
        retried = order.underfunded if sizer.set_aside else passed_over
        order.waiting = (order.waiting or frozenset()) - symbols | plan.capped | retried
        if self._venue.rules:
            order.obstacle = f"held back in {', '.join(sorted(plan.capped))}" if plan.capped else ""
        if not order.waiting:
            self._conclude(order)
        elif order.traded:
            reason = f"still to trade: {', '.join(sorted(order.waiting))}"
            self._orders.move(order, OrderState.PARTLY_FILLED, reason)
        for leg in plan.legs:
            exits.cancel_stranded(self._run, leg.symbol)

    def _conclude(self, order: TargetOrder) -> None:
        weights = order.event.weights
        absent = weights.keys() - self._portfolio.held.keys() - self._venue.delisted
        order.unaffordable = frozenset(s for s in absent if weights[s].copy_abs() > DUST)
        if not order.unaffordable:
            reason = "rebalanced at the open" if order.traded else "no affordable trade gets closer"
            self._orders.move(order, FILLED, reason)
        elif order.traded:
            self._orders.move(order, FILLED, f"rebalanced at the open, but {order.shortfall}")
        else:
            self._orders.move(order, OrderState.UNFILLED, f"nothing traded: {order.shortfall}")

    def _execute(
        self, order: Order, terms: Sequence[FillTerms], prices: dict[str, Decimal]
    ) -> bool:
        """Apply all the fills, made at these market prices, or refuse the order and apply none."""
        # Where bars overlap, each fill values the account at its own moment.
        if self._overlap or not self._totals.passes(terms, prices, self._traded):
            self._totals.restart()
            if not self._passes_in_full(order, list(map(self._event, terms)), prices):
                return False
        self._last_price |= prices
        is_recorded = self._venue.restricts or self._counts_fills or self._overlap
        for fill in terms:
            self._portfolio.apply_fill(fill)
            if is_recorded:
                self._record(self._event(fill), prices[fill[1]])
        return True

    def _passes_in_full(
        self, order: Order, fills: list[FillEvent], prices: Mapping[str, Decimal]
    ) -> bool:
        """Check an order's fills against the limits and the account, and act on a refusal."""
        run = self._run
        overlap, price = self._overlap if fills else None, self._pricer(fills, prices)
        try:
            if run.risk.active:
                intents = [self._terms.valued(_intent(f, prices[f.symbol])) for f in fills]
                run.risk.admit(self._now, run.holdings(price, just_filled=self._filled), intents)
            if fills:
                self._require_funded(order, fills, price)
        except OrderError as error:
            lacks_cash = isinstance(error, InsufficientCashError)
            if run.risk.tripped:  # it was accepted as an exit, but no longer is one
                self._orders.move(order, OrderState.CANCELLED, "the kill switch is on")
            elif lacks_cash and overlap and overlap.awaits_sale(order):
                order.note = "waiting for the cash from an earlier sale"
            else:
                later = (o.event for o in self._orders.open.values() if o.id > order.id)
                run.refuse(order, error, later)
            return False
        return True

    def _event(self, terms: FillTerms) -> FillEvent:
        return fill_event(terms, self._portfolio.multipliers.get(terms[1]))

    def _pricer(
        self, fills: list[FillEvent], prices: Mapping[str, Decimal]
    ) -> Callable[[str], Decimal]:
        """Return what gives each symbol's price at the moment of these fills."""
        overlap = self._overlap if fills else None
        deadline = overlap.deadline(fills[0].symbol) if overlap else 0

        def price(symbol: str) -> Decimal:
            if symbol in prices:
                return prices[symbol]
            return overlap.price(symbol, deadline) if overlap else self._latest_price(symbol)

        return price

    def _latest_price(self, symbol: str) -> Decimal:
        last = self._last_price.get(symbol)
        return self._venue.open(symbol) if last is None else last

    def _require_funded(
        self, order: Order, fills: list[FillEvent], price: Callable[[str], Decimal]
    ) -> None:
        overlap = self._overlap if isinstance(order, ShareOrder) else None
        aside = overlap.set_aside(order, overlap.deadline(fills[0].symbol)) if overlap else ZERO
        trade = order.event, fills, self._portfolio, price
        if self._clearing:
            require_margin(*trade, self._terms, aside)
        else:
            require_funded(*trade, self._terms.shorting, aside)


def _reached(order: ShareOrder, bar: Bar) -> tuple[Decimal | None, bool]:
    """Return the order's price on this bar, or None, and whether its stop has triggered."""
    if order.trail and order.waits_for_stop:
        price = touch_trailing(order.side, order.level, order.trail, bar)
        return price, price is not None
    return touch(order.side, order.limit, None if order.triggered else order.stop, bar)


def _intent(fill: FillEvent, price: Decimal) -> Intent:
    return Intent(fill.symbol, fill.side.signed(fill.quantity), price, slippage=fill.slippage)


def _only_closes(order: Order) -> bool:
    """Whether it is an exit or a liquidation. These go last, after the strategy's own sales."""
    return order.forced or (isinstance(order, ShareOrder) and order.parent is not None)
