"""The present bar, as the simulated market sees it."""

from collections import defaultdict
from decimal import Decimal

from backtester.data import Clock
from backtester.data.sheet import PRICES
from backtester.execution.costs import Costs, Quote
from backtester.execution.fills import Bar
from backtester.execution.sizing import UNLIMITED, Leg
from backtester.money import EXACT, ZERO, whole_lots
from backtester.settings import Settings


class Tape:
    def __init__(self, clock: Clock, settings: Settings) -> None:
        self.clock = clock
        self.delisted: set[str] = set()
        self._costs = Costs(settings.fees, settings.slippage)
        self._cap, self._lot = settings.volume_cap, settings.lot
        self._tick = -1
        self._opens: dict[str, Decimal] = {}
        self._traded: dict[str, Decimal] = defaultdict(Decimal)

    def open(self, symbol: str) -> Decimal:
        """The open, or the last close of a symbol that has no bar now."""
        self._forget_earlier_bars()
        if symbol not in self._opens:
            field = "open" if self.clock.has_bar(symbol) else "close"
            self._opens[symbol] = self.clock.latest(symbol, field)
        return self._opens[symbol]

    def close(self, symbol: str) -> Decimal:
        return self.clock.latest(symbol, "close")

    def bar(self, symbol: str) -> Bar:
        return Bar(*(self.clock.latest(symbol, field) for field in PRICES))

    def quote(self, leg: Leg, price: Decimal, limit: Decimal | None = None) -> Quote:
        return self._costs.quote(leg.side, leg.quantity, price, self._volume(leg.symbol), limit)

    def capacity(self, symbol: str) -> Decimal:
        """How much more may trade on this bar, over all orders."""
        if self._cap is None:
            return UNLIMITED
        self._forget_earlier_bars()
        share = EXACT.multiply(self._cap, self._volume(symbol) or ZERO)
        return whole_lots(EXACT.subtract(share, self._traded[symbol]), self._lot)

    def consume(self, symbol: str, quantity: Decimal) -> None:
        if self._cap is not None:
            self._traded[symbol] = EXACT.add(self._traded[symbol], quantity)

    def _volume(self, symbol: str) -> Decimal | None:
        volume = self.clock.latest(symbol, "volume")
        return None if volume.is_nan() else volume

    def _forget_earlier_bars(self) -> None:
        if self._tick != self.clock.tick:
            self._tick = self.clock.tick
            self._opens.clear()
            self._traded.clear()
