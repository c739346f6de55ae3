"""Bounds, in floats, on what an account that does not trade can be worth on the coming bars."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from backtester.accounting.interest import YEAR, Rates
from backtester.core.money import BASIS_POINT, EXACT, ONE, ZERO, fma
from backtester.data import MarketData
from backtester.data.bar_table import Floats
from backtester.markets.margin import AccountTerms

# The safety margin, as a share of all the amounts in a sum. Rounding is under 1e-15 for each term.
SAFETY = 1e-9
SPAN = 128  # bars; a price's range is taken over the present span and the next


class Bounds(NamedTuple):
    """Amounts of money for each bar. The exact ones are certain to lie on the safe side."""

    least: Floats  # equity at any moment of the bar at which it is checked
    most_at_close: Floats
    margin: Floats | float  # what `least` must pass, for there to be no margin call and no ruin


class _Block(NamedTuple):
    """What some positions are worth on each bar from `start`."""

    held: Mapping[str, Decimal]
    start: int
    least: Floats
    at_close: Floats
    margin: Floats | None
    size: float  # no sum of their values, without signs, is larger
    has_shorts: bool


class Screen:
    def __init__(self, data: MarketData, terms: AccountTerms, rates: Rates) -> None:
        self._data, self._terms = data, terms
        self._worst: dict[tuple[str, bool], memoryview[float]] = {}
        self._block: _Block | None = None  # kept, since a dividend changes only the cash
        self._span, self._ranges = 0, dict[str, tuple[Decimal, Decimal, Decimal]]()
        # No yearly rate of interest and fees together can pass this. A loan may pay interest twice.
        yearly = list(rates.values()) if isinstance(rates, Mapping) else [rates or 0.0]
        self._on_cash = 2 * float(np.abs(np.log1p(yearly)).max())
        self._on_cash += float(terms.margin.rate) if terms.margin else 0
        shorting = terms.shorting
        self._on_shorts = float(shorting.borrow_bps) * float(BASIS_POINT) if shorting else 0

    def extremes(
        self, balance: Decimal, held: Mapping[str, Decimal], tick: int
    ) -> tuple[Decimal, Decimal, int]:
        """Return the least and most equity from this bar up to a later tick, and that tick.

        It is looser than `bounds`, and far quicker for a few holdings. It is only for a cash
        account that earns no interest.
        """
        if (span := tick // SPAN) != self._span:
            self._span, self._ranges = span, {}
        least = most = balance
        for symbol, size in held.items():
            low, high, dearest = self._ranges.get(symbol) or self._range(symbol)
            least = fma(size, low if size > ZERO else dearest, least)
            most = fma(size, high if size > ZERO else low, most)
        return least, most, (span + 2) * SPAN

    def bounds(
        self, balance: Decimal, held: Mapping[str, Decimal], start: int, stop: int
    ) -> Bounds:
        """Bound the bars from `start`, on which this is the account, up to `stop` or earlier."""
        block, cash = self._block, float(balance)
        if not block or block.held is not held or start + 1 >= block.start + len(block.least):
            block = self._block = self._value(held, start, stop)
        bars, size = slice(start - block.start, None), abs(cash) + block.size + 1
        least, doubt = block.least[bars], SAFETY * size
        if rate := self._on_cash + self._on_shorts * block.has_shorts:
            times = self._data.timeline[start : start + len(least)]
            doubt = doubt + size * np.expm1((times - times[0]) * (1.01 * rate / YEAR))
        margin = 0.0 if block.margin is None else block.margin[bars]
        return Bounds(least + (cash - doubt), block.at_close[bars] + (cash + doubt), margin)

    def _range(self, symbol: str) -> tuple[Decimal, Decimal, Decimal]:
        """Return its lowest and highest price, and the highest plus the fees for borrowing it."""
        bars, exact = slice(self._span * SPAN, (self._span + 2) * SPAN), self._data.decimals
        both = self._data.opens[symbol][bars], self._data.marks[symbol][bars]
        prices, times = np.frombuffer(b"".join(both)), self._data.timeline.data[bars]
        low, high = exact[prices.item(prices.argmin())], exact[prices.item(prices.argmax())]
        fees = Decimal(math.ceil(self._on_shorts * (times[-1] - times[0]) / YEAR * 1.01e9))
        self._ranges[symbol] = low, high, fma(high, fees.scaleb(-9, EXACT), high)
        return self._ranges[symbol]

    def _value(self, held: Mapping[str, Decimal], start: int, stop: int) -> _Block:
        terms, data, count = self._terms, self._data, stop - start
        in_bar: Mapping[str, memoryview[float]] = data.opens
        if not terms.is_cash:  # margin is also checked at the bar's worst prices
            in_bar = {symbol: self._worst_of(symbol, size > 0) for symbol, size in held.items()}
        rows = [each[symbol][start:stop] for symbol in held for each in (in_bar, data.marks)]
        sizes = list(map(float, held.values()))
        prices, units = np.frombuffer(b"".join(rows)).reshape(len(held), 2 * count), np.array(sizes)
        margin = None
        if not terms.is_cash:
            units *= [float(terms.multiplier(symbol)) for symbol in held]
            # A position's margin is a fixed amount plus a multiple of its price. That multiple is
            # at most its units, so the worst price for equity is the worst for a margin call too.
            fixed, at_one = (self._margins(held, price) for price in (ZERO, ONE))
            margin = (at_one - fixed) @ prices[:, :count] + fixed.sum() * (1 + SAFETY)
        worth, gross = units.dot(prices), float(abs(units).dot(abs(prices)).max())
        least, has_shorts = np.minimum(worth[:count], worth[count:]), min(sizes, default=0) < 0
        return _Block(held, start, least, worth[count:], margin, gross, has_shorts)

    def _margins(self, held: Mapping[str, Decimal], price: Decimal) -> Floats:
        needed = self._terms.maintenance_margin
        return np.array([float(needed({s: size}, lambda _: price)) for s, size in held.items()])

    def _worst_of(self, symbol: str, is_long: bool) -> "memoryview[float]":
        """Return a position's worst price on each bar of the timeline."""
        if (prices := self._worst.get((symbol, is_long))) is None:
            data, bars = self._data, self._data.by_symbol[symbol]
            worse, extreme = (np.minimum, "low") if is_long else (np.maximum, "high")
            worst: Any = worse(data.opens[symbol], data.marks[symbol])
            ticks = data.timeline.searchsorted(bars.times)
            worst[ticks] = worse(worst[ticks], bars.values[extreme])
            prices = self._worst[symbol, is_long] = worst.data
        return prices
