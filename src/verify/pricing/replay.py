"""Repeat a finished run's trades on a fresh ledger, at other prices, costs or volumes.

Its orders cannot simply be placed again. They were sized for cash and positions that the other
terms change, so a purchase could be refused and a sale could open a short. Each fill is therefore
followed instead: it brings the position to the share of equity that it had in the run.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal

import numpy as np

from backtester import DataHandle, MarketData, MarketEvent, Side
from backtester.accounting.ledger import Adjustment
from backtester.core.money import ZERO, exact
from backtester.data.bar_table import Floats
from backtester.markets.costs import Quote
from backtester.markets.margin import Prices
from backtester.results.result import Performance, with_fresh_models
from backtester.settings import Settings
from backtester.simulation import PlannedStrategy, Simulation
from verify.curves.curve import Curve
from verify.pricing.fills import Fills
from verify.pricing.terms import Bar, PricingTerms
from verify.tables.restated import lifts

DUST = 1e-9  # a smaller share of an order or a position is rounding


def replay(
    fills: Fills, equity: Floats, data: MarketData, settings: Settings, terms: PricingTerms
) -> Curve:
    """Return the curve, on these terms, of the run that had these fills and this equity."""
    simulation = _Replay(fills, equity, data, settings, terms).simulation
    return Curve.of(Performance(simulation.run()))


def tradable_volume(data: MarketData) -> Floats:
    """Return the volume by time and symbol, infinite where it is not known."""
    volume = data.panel("volume")
    # Currency and index feeds write zero on every bar, for a volume that nobody counts.
    return np.where(~np.isnan(volume) & (volume > 0).any(axis=0), volume, np.inf)


class _Replay(PlannedStrategy):
    """Takes the place of a simulation's matcher and strategy, and follows the given fills."""

    def __init__(
        self,
        fills: Fills,
        equity: Floats,
        data: MarketData,
        settings: Settings,
        terms: PricingTerms,
    ) -> None:
        # The fills already reflect the risk limits, and whole lots could round a position away.
        settings = replace(with_fresh_models(settings), limits=None, fractional=True)
        settings = replace(settings, splits_contracts=True)
        self.simulation = Simulation(data, self, settings, fills=self._match)
        self.clock, self.portfolio = self.simulation.clock, self.simulation.portfolio
        self._fills, self._equity, self._terms = fills, equity, terms
        self._symbols, self._account = data.symbols, settings.account_terms
        self._lifts = lifts(data).tolist()
        self._rolled = _by_tick(dict.fromkeys(sorted(terms.rolled), 1.0))
        self._due: dict[int, list[int]] = defaultdict(list)  # the fills of each bar
        for fill, tick in enumerate(fills.ticks.tolist()):
            self._due[tick].append(fill)
        self._carried, self._left = _by_tick(terms.carried), _by_tick(terms.left)
        cap = terms.volume_cap
        self._room = None if cap is None else cap * tradable_volume(data)
        self._last_equity = float(settings.initial_cash)
        self._made: dict[int, float] = {}  # by symbol, the share of the position not denied
        self._behind: dict[int, float] = {}  # by symbol, a weight that thin volume has delayed
        # A fill is sized from the equity at the close before it, so that bar is played too.
        ticks = (fills.ticks - 1).tolist(), self._due, self._carried, self._left, self._rolled
        self._played = [*sorted(set().union(*ticks)), len(data.timeline)]

    def idle_bars(self) -> int:
        tick = self.clock.tick
        return 0 if self._behind else self._played[bisect_right(self._played, tick)] - tick - 1

    def skip(self, bars: int) -> None:
        """Do nothing: it finds its place from the clock, and counts no bars."""

    @exact
    def _match(self, bar: MarketEvent) -> None:
        tick = self.clock.tick
        due = self._due.get(tick, [])
        self._restate(self._carried.get(tick, {}), self.simulation.venue.open)
        for column in self._rolled.get(tick, ()):
            self._roll(column)
        if self._behind:
            for column in sorted(self._behind.keys() - self._fills.columns[due].tolist()):
                self._catch_up(column)
        carry = self.simulation.carry
        for fill in due:
            if self._fills.at_close[fill]:
                carry.before_close()
            elif not self._fills.at_open[fill]:
                carry.note_positions()
            self._follow(fill)
        carry.before_close()
        self._restate(self._left.get(tick, {}), self.simulation.venue.close)

    def on_market_event(self, event: MarketEvent, data: DataHandle) -> None:
        """Note the equity at this close, before the next bar's interest and actions change it."""
        if self._behind or self.clock.tick + 1 in self._due:
            self._last_equity = float(self.portfolio.equity)

    def _restate(self, ratios: Mapping[int, float], price: Prices) -> None:
        for column, ratio in ratios.items():
            symbol = self._symbols[column]
            if held := self.portfolio.position(symbol):
                cash, after = ZERO, _decimal(float(held) * ratio)
                if symbol in self._account.contracts:  # the difference is settled in cash
                    step = (float(price(symbol)) + self._lifts[column]) * (ratio - 1)
                    cash, after = held * self._account.multiplier(symbol) * _decimal(step), held
                self.portfolio.adjust(Adjustment(self.clock.now, symbol, "split", cash, after, ""))

    def _roll(self, column: int) -> None:
        symbol, price = self._symbols[column], self._open(column)
        if quantity := abs(self.portfolio.position(symbol)):
            for side in Side:
                quote = self._quote(column, side, quantity, price, math.nan)
                self.portfolio.apply_fill((self.clock.now, symbol, side, quantity, *quote, None))

    def _exposure(self, column: int, price: float) -> float:
        return float(self._account.exposure(self._symbols[column], Decimal.from_float(price)))

    def _catch_up(self, column: int) -> None:
        if self.clock.has_bar(self._symbols[column]):
            price = self._open(column)
            wanted = self._behind[column] * self._last_equity / self._exposure(column, price)
            self._trade(column, wanted, price)

    def _follow(self, fill: int) -> None:
        fills, terms, tick = self._fills, self._terms, self.clock.tick
        column, bought = int(fills.columns[fill]), float(fills.bought[fill])
        after, denied = float(fills.after[fill]), fill in terms.denied
        made = self._made.get(column, 1.0)
        if after * bought > 0:
            entered = min(bought / after, 1)
            made = self._made[column] = made * (1 - entered) + entered * (not denied)
            if denied and entered > bought / after - DUST:
                return
        wanted = (
            after * made * self._last_equity / float(self._equity[tick - 1 - self.simulation.first])
        )
        if (tick, column) in terms.barred:
            wanted = min(wanted, 0)
        symbol, limit = self._symbols[column], float(fills.limit[fill])
        turns_back = (wanted - float(self.portfolio.position(symbol))) * bought < 0
        if denied:
            self._trade(column, wanted, float(self.simulation.venue.close(symbol)))
        elif turns_back and not fills.at_close[fill]:
            self._trade(column, wanted, self._open(column))
        else:
            price = terms.prices.get(fill, float(fills.price[fill]))
            self._trade(column, wanted, price, limit)

    def _open(self, column: int) -> float:
        fair = self._terms.opens.get((self.clock.tick, column))
        return fair or float(self.simulation.venue.open(self._symbols[column]))

    def _trade(self, column: int, wanted: float, price: float, limit: float = math.nan) -> None:
        """Trade toward a position, as far as the bar's volume and the cash allow."""
        symbol, bar = self._symbols[column], (self.clock.tick, column)
        held = self.portfolio.position(symbol)
        change = _decimal(wanted) - held
        side, quantity = Side.BUY if change > 0 else Side.SELL, abs(change)
        self._behind.pop(column, None)
        is_unfinished = self._room is not None and quantity > float(self._room[bar])
        if self._room is not None and is_unfinished:
            quantity = _decimal(self._room[bar])
        if side is Side.BUY and held + quantity > 0 and quantity and self._account.is_cash:
            paid, fee, _ = self._quote(column, side, quantity, price, limit)
            if (cash := self.portfolio.cash) < quantity * paid + fee:
                quantity = max(
                    _decimal(float(cash - fee) / float(paid)), min(-held, quantity), ZERO
                )
                is_unfinished |= bool(self._behind)  # a sale that is held up may yet pay for it
        if is_unfinished:
            self._behind[column] = wanted * self._exposure(column, price) / self._last_equity
        if float(quantity) > DUST * abs(wanted):
            quote = self._quote(column, side, quantity, price, limit)
            self.portfolio.apply_fill((self.clock.now, symbol, side, quantity, *quote, 0))
            if self._room is not None:
                self._room[bar] = max(self._room[bar] - float(quantity), 0)

    def _quote(
        self, column: int, side: Side, quantity: Decimal, price: float, limit: float
    ) -> Quote:
        """Quote the run's own costs, with slippage of at least half the spread, up to any limit."""
        sign = 1 if side is Side.BUY else -1
        market, leg = _decimal(price), (self._symbols[column], side, quantity)
        lift = self._lifts[column]
        worst = (price + lift) * (1 + sign * self._terms.half_spreads.get(column, 0)) - lift
        bound = None
        if sign * (limit - price) >= -DUST * abs(price):
            bound, worst = _decimal(limit), sign * min(sign * worst, sign * limit)
        paid, fee, _ = self.simulation.venue.quote(leg, market, bound)
        paid = max(paid, _decimal(worst), key=side.signed)
        return paid, fee, abs(paid - market) * quantity * self._account.multiplier(leg[0])


def _by_tick(values: Mapping[Bar, float]) -> dict[int, dict[int, float]]:
    grouped: dict[int, dict[int, float]] = defaultdict(dict)
    for (tick, column), value in values.items():
        grouped[tick][column] = value
    return grouped


def _decimal(number: float) -> Decimal:
    return Decimal(f"{number:.15g}")
