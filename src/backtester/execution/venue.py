"""The simulated market on the present bar: its prices, costs and available volume."""

from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from backtester.core.money import ONE, ZERO, add, multiply, subtract, whole_lots
from backtester.data import Clock
from backtester.data.bar_table import PRICES
from backtester.events import FillEvent, Side
from backtester.execution.applied_rules import AppliedRules
from backtester.execution.fills import Bar
from backtester.execution.sizing import UNLIMITED, LegTerms
from backtester.markets.costs import Costs, Quote
from backtester.markets.instruments import futures_in
from backtester.markets.rules import Lot
from backtester.orders import ShareOrder
from backtester.settings import Settings


class VolumeAllowance(NamedTuple):
    """The number of shares that may still trade on a bar."""

    quantity: Decimal
    reason: str  # why no more than that may trade


_ANY = VolumeAllowance(UNLIMITED, "")
_WHOLE = Lot(ONE, ONE)


class Venue:
    def __init__(
        self, clock: Clock, settings: Settings, position: Callable[[str], Decimal]
    ) -> None:
        self.clock, self.position, self.terms = clock, position, settings.account_terms
        self._contracts = self.terms.contracts
        self.whole_only = futures_in(None if settings.splits_contracts else self._contracts)
        self.delisted: set[str] = set()
        self._costs = Costs(settings.fees, settings.slippage)
        self._cap, self._lot = settings.volume_cap, Lot(settings.lot, settings.lot)
        rules, self._is_fractional = settings.rules, settings.fractional
        self.rules = (
            None if rules is None else AppliedRules(rules, clock, settings.schedule(clock.data))
        )
        self.restricts = self._cap is not None or rules is not None  # whether fills are capped
        self.open, self.close = clock.open_or_close, clock.close
        self._tick = -1
        self._traded: dict[str, Decimal] = defaultdict(Decimal)

    def bar(self, symbol: str) -> Bar:
        return Bar(*(self.clock.latest(symbol, field) for field in PRICES))

    def quote(self, leg: LegTerms, price: Decimal, limit: Decimal | None = None) -> Quote:
        """Return a trade's price and costs. Slippage stops at `limit` and the day's price limit."""
        symbol, side, quantity = leg
        volume = self._volume(symbol) if self._costs.need_volume else None
        if self.rules is None:
            contract = self._contracts.get(symbol)
            return self._costs.quote(side, quantity, price, volume, limit, contract)
        if not self.rules.at_limit(symbol, side, price):
            bounds = filter(None, (limit, self.rules.worst_price(symbol, side)))
            limit = min(bounds, key=side.signed, default=None)
        quote = self._costs.quote(side, quantity, price, volume, limit)
        return self.rules.taxed(leg, quote)

    def round_limit(self, order: ShareOrder) -> None:
        """Move a contract's limit to the nearest tick that does not loosen it."""
        if order.limit is not None and order.symbol in self._contracts:
            order.limit = self._contracts[order.symbol].on_tick(order.limit, order.side.opposite)

    def lot(self, symbol: str) -> Lot:
        if symbol in self.whole_only:
            return _WHOLE
        return self._lot if self.rules is None or self._is_fractional else self.rules.lot(symbol)

    def price_limits(self, symbol: str) -> tuple[Decimal, Decimal] | None:
        """The lowest and highest price of the present bar's day, if it has them."""
        self.clock.require_listed(symbol)
        return None if self.rules is None else self.rules.price_limits(symbol)

    def sellable(self, symbol: str) -> Decimal:
        """The shares that an order placed now may sell on the next bar."""
        locked = ZERO if self.rules is None else self.rules.locked_on_next_bar(symbol)
        return max(subtract(self.position(symbol), locked), ZERO)

    def allowance(self, symbol: str, side: Side, price: Decimal | None = None) -> VolumeAllowance:
        """How much more may trade on this bar at this price, by default the open."""
        volume = _ANY if self._cap is None else self._volume_left(symbol, self._cap)
        if self.rules is None:
            return volume
        if self.rules.at_limit(symbol, side, price or self.open(symbol)):
            end = "upper" if side is Side.BUY else "lower"
            return VolumeAllowance(ZERO, f"{symbol} was at its {end} price limit")
        if side is Side.SELL and (locked := self.rules.locked(symbol)):
            free = max(subtract(self.position(symbol), locked), ZERO)
            return min(
                volume, VolumeAllowance(free, "shares cannot be sold on the day they are bought")
            )
        return volume

    def consume(self, fill: FillEvent) -> None:
        if self._cap is not None:
            self._traded[fill.symbol] = add(self._traded_now()[fill.symbol], fill.quantity)
        if self.rules is not None:
            self.rules.record(fill)

    def _volume_left(self, symbol: str, cap: Decimal) -> VolumeAllowance:
        share = multiply(cap, self._volume(symbol) or ZERO)
        left = whole_lots(subtract(share, self._traded_now()[symbol]), self.lot(symbol).step)
        return VolumeAllowance(left, "the bar had too little volume")

    def _volume(self, symbol: str) -> Decimal | None:
        volume = self.clock.latest(symbol, "volume")
        return None if volume.is_nan() else volume

    def _traded_now(self) -> dict[str, Decimal]:
        if self._tick != self.clock.tick:
            self._tick = self.clock.tick
            self._traded.clear()
        return self._traded
