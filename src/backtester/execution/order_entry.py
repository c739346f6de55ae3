"""Accept or refuse orders as they are submitted: validation, risk limits and market rules."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from itertools import dropwhile

from backtester.accounting.buying_power import exposure
from backtester.accounting.portfolio import (
    InsufficientCashError,
    InsufficientMarginError,
    InsufficientPositionError,
)
from backtester.core.errors import OrderError
from backtester.core.money import ONE, ROUND_DOWN, WEIGHT_NOISE, ZERO, add, exact, whole_lots
from backtester.events import (
    CancelEvent,
    Instruction,
    MarketEvent,
    OrderEvent,
    Side,
    TargetEvent,
)
from backtester.execution.run_state import RunState
from backtester.execution.sizing import Sizer
from backtester.execution.totals import (
    PendingCash,
    PendingTotals,
    cash_is_the_limit,
    weights_are_within,
)
from backtester.markets.rules import MarketRuleError
from backtester.orders import Order, OrderState, ShareOrder, TargetOrder
from backtester.risk import RiskLimitError
from backtester.risk.rules import Intent, reduces_risk, require_within


class OrderEntry:
    """Takes the strategy's instructions into the order book, and acts on the kill switch."""

    def __init__(self, run: RunState, decisions: Sequence[Instruction]) -> None:
        self._run, self._venue, self._orders = run, run.venue, run.orders
        self._clock, self._portfolio, self._risk = run.venue.clock, run.portfolio, run.risk
        self._decisions = decisions  # the strategy's latest, which the Simulation keeps up to date
        self._withdrawn = self._liquidated = False
        # They hold for one tick, next order id and count of open orders, so any other change to
        # the order book has them built again.
        self._totals: PendingTotals | None = None
        self._totals_for = 0, 0, 0
        self._cash = PendingCash(run) if cash_is_the_limit(run) else None
        # Market rules check the quantity against their own lots.
        self._needs_whole = not (run.settings.fractional or run.venue.rules)

    def submit_decisions(self, bar: MarketEvent) -> None:
        for decision in self._decisions:
            self.submit(decision)

    def submit(self, event: Instruction) -> None:
        if isinstance(event, OrderEvent):
            order = ShareOrder(event)
            if not order.is_plain:
                self._venue.terms.require_possible_prices(event)
            if event.timestamp is not self._clock.time:  # it may be in another zone or unit
                order.is_bare = False
            self._orders.add(order, True)
            try:
                self.validate_order(event)
                if not order.is_plain:
                    self._set_levels(order)
                if self._risk.active and not self._is_plainly_within(order):
                    self._admit(order)
                if self._venue.rules:
                    self._venue.rules.require_lots(event, self._venue.position(event.symbol))
            except OrderError as error:
                self._run.refuse(order, error, dropwhile(lambda e: e is not event, self._decisions))
        elif isinstance(event, TargetEvent):
            self._place_target(event)
        else:
            self._orders.record(event)
            self._cancel(event)

    def _set_levels(self, order: ShareOrder) -> None:
        self._venue.round_limit(order)
        if order.stop is None:
            order.follow(self._venue.close(order.symbol))

    def _place_target(self, event: TargetEvent) -> None:
        order = TargetOrder(event)
        self._orders.add(order, True)
        try:
            self.validate_target(event)
            if self._risk.active and not self._target_is_plainly_within(order):
                self._admit(order)
        except OrderError as error:
            self._run.refuse(order, error)
        else:
            for older in self._replaced_by(order):
                self._run.withdraw(older, OrderState.REPLACED, f"replaced by order {order.id}")
                if older.is_open:
                    order.inherited |= older.unsettled(())

    def preview(self, event: OrderEvent) -> None:
        """Raise what `submit` would refuse this order with, and record nothing."""
        self.validate_order(event)
        risk, close = self._risk, self._venue.close
        if risk.active:
            pending = [intent for _, intents in self._intents(close) for intent in intents]
            own = [self._venue.terms.valued(share_intent(ShareOrder(event), close(event.symbol)))]
            state = risk.state(self._clock.now)
            require_within(risk.limits, state, self._run.holdings(close, pending), own, 1)
        if self._venue.rules:
            self._venue.rules.require_lots(event, self._venue.position(event.symbol))

    def halt_at_open(self) -> None:
        """Act on a kill switch that is on."""
        self._withdraw_once(self._venue.open)

    def halt_at_close(self) -> None:
        """Act on a kill switch that is on, and order any liquidation that is due."""
        self._withdraw_once(self._venue.close)
        if self._risk.limits.liquidate and not self._liquidated:
            self._liquidated = True
            if self._portfolio.held:
                self._orders.add(TargetOrder(TargetEvent(self._clock.now, {}), forced=True))

    def _withdraw_once(self, price: Callable[[str], Decimal]) -> None:
        """When the kill switch first trips, cancel the open orders that would add risk."""
        if self._withdrawn:
            return
        self._withdrawn, kept = True, list[Intent]()
        for order, intents in list(self._intents(price)):
            holdings = self._run.holdings(price, kept)
            if not all(reduces_risk(i, holdings) for i in intents):
                self._orders.move(order, OrderState.CANCELLED, "the kill switch tripped")
            else:
                kept += intents

    def _cancel(self, event: CancelEvent) -> None:
        """Cancel the orders that the event names. As at a broker, one that has ended is ignored."""
        if event.order_id is not None and event.order_id > self._orders.count:
            if self._run.settings.on_reject == "raise":
                raise OrderError(
                    f"Cannot {event}: there is no such order. Take ids from account.open_orders."
                )
            return
        for order in list(self._orders.open.values()):
            symbol = order.symbol if isinstance(order, ShareOrder) else None
            meant = event.order_id in (None, order.id) and event.symbol in (None, symbol)
            if meant and not order.forced:
                self._run.withdraw(order, OrderState.CANCELLED, "cancelled by the strategy")

    def _replaced_by(self, newest: Order) -> list[Order]:
        others = self._orders.open.values() if isinstance(newest, TargetOrder) else ()
        return [
            o for o in others if isinstance(o, TargetOrder) and o is not newest and not o.forced
        ]

    def validate_order(self, event: OrderEvent) -> None:
        symbol, quantity, venue = event.symbol, event.quantity, self._venue
        self._clock.require_listed(symbol)
        if symbol in venue.delisted:
            fate = "has expired" if symbol in venue.whole_only else "was delisted"
            raise OrderError(f"Cannot {event}: it {fate}. Trade what is in event.symbols.")
        if symbol in venue.whole_only and quantity != int(quantity):
            raise OrderError(f"'{event}' is not a whole number of contracts. Round it.")
        if self._clock.data.closes_only and (event.rests or event.has_exits):
            raise OrderError(
                f"Cannot {event}: the bars have only closes, which do not show whether its price "
                "was reached. Load whole bars, or test the close and place a market order."
            )
        if self._needs_whole and quantity != quantity.to_integral_value():
            raise OrderError(
                f"'{event}' is not a whole number of shares. Pass fractional=True to allow that, "
                "or use a TargetEvent for a share of equity."
            )

    @exact
    def validate_target(self, event: TargetEvent) -> None:
        weights = {symbol: weight for symbol, weight in event.weights.items() if weight}
        settings, portfolio, terms = self._run.settings, self._portfolio, self._venue.terms
        for symbol, weight in weights.items():
            self._clock.require_listed(symbol)
            if weight < 0 and settings.rules and not settings.rules.allows_shorting:
                raise MarketRuleError(
                    f"The weight of {symbol} is negative, but this market allows no short sales. "
                    "Give weights of zero or more."
                )
            if weight < 0 and not terms.can_short(symbol):
                held = portfolio.position(symbol)
                short = ROUND_DOWN.divide(-weight * portfolio.equity, self._venue.close(symbol))
                asked = held + whole_lots(short, settings.lot)
                raise InsufficientPositionError(symbol, event.timestamp, asked, held)
        if not terms.is_cash:
            close, equity = self._venue.close, portfolio.equity
            share = sum((abs(w) * terms.margin_rate(s, close(s)) for s, w in weights.items()), ZERO)
            if share > WEIGHT_NOISE:
                raise InsufficientMarginError(str(event), event.timestamp, share * equity, equity)
            return
        long, short = exposure(weights, lambda _: ONE)
        if long > WEIGHT_NOISE:
            needed = long * portfolio.equity
            raise InsufficientCashError(str(event), event.timestamp, needed, portfolio.equity)
        if settings.shorting and long + short > settings.shorting.gross_limit * WEIGHT_NOISE:
            raise RiskLimitError.past("gross_limit", long + short, settings.shorting.gross_limit)

    def _is_plainly_within(self, order: ShareOrder) -> bool:
        """Admit the newest order, if the running totals show that no limit can deny it."""
        risk, cash = self._risk, self._cash
        if risk.tripped:
            return False
        if not (cash and order.is_plain and cash.passes(order)) and not self._fits(order):
            return False
        return risk.limits.max_orders_per_day is None or risk.count_if_room(self._clock.now)

    def _fits(self, order: ShareOrder) -> bool:
        venue, symbol, totals = self._venue, order.symbol, self._totals
        tick, working = self._clock.tick, len(self._orders.open)
        quantity = order.side.signed(order.remaining)
        if working == 1 and order.side.signed(add(venue.position(symbol), quantity)) <= ZERO:
            return True
        if totals is None or self._totals_for != (tick, order.id, working):
            ahead = self._intents(venue.close, [order]) if working > 1 else ()
            pending = [intent for _, intents in ahead for intent in intents]
            totals = self._totals = PendingTotals(self._run, pending)
        self._totals_for = tick, order.id + 1, working + 1
        price, resting = ZERO, not order.is_plain and order.resting
        if resting:
            price = venue.terms.valued(share_intent(order, venue.close(symbol))).price
        return totals.passes(symbol, quantity, price, resting)

    def _target_is_plainly_within(self, order: TargetOrder) -> bool:
        """Admit the newest order, a target, if its weights show that no limit can deny it."""
        risk, is_alone = self._risk, len(self._orders.open) == 1
        if risk.tripped or not (is_alone and weights_are_within(self._run, order.event.weights)):
            return False
        return risk.count_if_room(self._clock.now, len(order.symbols(self._portfolio.held)))

    def _admit(self, order: ShareOrder | TargetOrder) -> None:
        *ahead, (_, own) = self._intents(self._venue.close, without=self._replaced_by(order))
        pending = [intent for _, intents in ahead for intent in intents]
        count = 1
        if isinstance(order, TargetOrder):
            # Which of its symbols will trade is only known at the open, so all of them count.
            count = len(order.symbols(self._portfolio.held) | {i.symbol for i in own})
        holdings = self._run.holdings(self._venue.close, pending)
        self._risk.admit(self._clock.now, holdings, own, count)

    def _intents(
        self, price: Callable[[str], Decimal], without: Sequence[Order] = ()
    ) -> Iterator[tuple[Order, list[Intent]]]:
        """Yield each open order with its trades at these prices. Attached exits are left out."""
        certain: list[Intent] = []
        for order in self._orders.open.values():
            if order in without:
                continue
            if isinstance(order, ShareOrder) and order.parent is None:
                intents = [share_intent(order, price(order.symbol))]
            elif isinstance(order, TargetOrder) and not order.forced:
                intents = self._target_intents(order, price, certain)
            else:
                continue
            certain += [intent for intent in intents if not intent.resting]
            yield order, list(map(self._venue.terms.valued, intents))

    @exact
    def _target_intents(
        self, order: TargetOrder, price: Callable[[str], Decimal], ahead: list[Intent]
    ) -> list[Intent]:
        terms, portfolio = self._venue.terms, self._portfolio
        cash, held = portfolio.balance, portfolio.positions
        for intent in ahead:
            held[intent.symbol] = held.get(intent.symbol, ZERO) + intent.quantity
            cash -= intent.quantity * terms.multiplier(intent.symbol) * intent.price
        sizer = Sizer(price, lambda leg: ZERO, self._venue.lot, terms)
        symbols = order.symbols(held) - self._venue.delisted
        legs = sizer.plan(order.event.weights, symbols, cash, held).legs
        return [Intent(symbol, side.signed(size), price(symbol)) for symbol, side, size in legs]


def share_intent(order: ShareOrder, market: Decimal) -> Intent:
    """Return the order's trade, priced at the market or at the nearest price that it accepts."""
    better, worse = (min, max) if order.side is Side.BUY else (max, min)
    price = market if order.stop is None or order.triggered else worse(market, order.stop)
    price = price if order.limit is None else better(price, order.limit)
    quantity = order.side.signed(order.remaining)
    return Intent(order.symbol, quantity, price, order.resting, group=order.event.oco)
