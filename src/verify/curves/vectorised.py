"""A fast backtest of weights in floats, for searches that need thousands of runs."""

from decimal import Decimal
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backtester import BpsCommission, FixedBpsSlippage, FlatCommission, MarketData, RiskLimits
from backtester.accounting.interest import cash_returns
from backtester.core.times import DAY, day_starts
from backtester.data.bar_table import Floats, Positions
from backtester.events import market_events
from backtester.results.metrics import periods_per_year
from backtester.settings import Settings
from backtester.strategies.alignment import carried_forward
from backtester.strategies.scaling import excess, margin_rates, with_shorting
from backtester.strategies.signal import CALENDARS, Rebalance
from verify.curves.curve import Curve
from verify.curves.holdings import marks

TOLERANCE = 0.01  # of the returns' standard deviation, and of their mean's standard error
CLEARANCE = 0.9  # an amount that is only estimated here must stay within this share of its limit
ROUNDING = 1e-15  # of a sum of weights, which may equal its limit


class VectorisedBacktest:
    """Approximates the engine's equity curve.

    It charges costs to the whole account, whereas the engine takes each position's costs out of
    that position. It gives no curve for a run in which a limit, a margin call or ruin is near.
    """

    def __init__(self, data: MarketData, settings: Settings, cost: float) -> None:
        self._data, self._settings, self._cost = data, settings, cost
        self._first = first = settings.first_bar(data)
        self._opens, self._closes = (prices[first:] for prices in marks(data))
        self._index = data.index[first:]
        self._per_year = periods_per_year(self._index)
        ends = np.array([bars.times[-1] for bars in data.by_symbol.values()])
        self._ended = data.timeline[first:, None] > ends
        self._halted = np.isnan(data.panel("open")[first:]) & ~self._ended
        # A symbol whose bars have ended keeps its weight, and its last price, until it is delisted.
        self._listed = np.tile(~self._ended[0], (len(self._index), 1))
        for tick, delistings in settings.schedule(data).by_tick.items():
            columns = [data.symbols.index(delisting.symbol) for delisting in delistings]
            self._listed[max(tick - first, 0) :, columns] = False
        self._terms = terms = with_shorting(settings.account_terms)
        assert terms.shorting
        self._rates = margin_rates(data, terms, len(data.timeline) - 1)  # the same at every close
        years = np.diff(data.timeline[first:], prepend=data.timeline[first]) / (365 * DAY)
        self._borrow = years * float(terms.shorting.borrow_bps) / 10_000
        on_cash = np.append(0, cash_returns(settings.risk_free, self._index))
        on_loan = np.maximum(on_cash, years * float(terms.margin.rate)) if terms.margin else on_cash
        self._growth = np.cumprod(1 + np.array([on_cash, on_loan]), axis=1)
        self._due = cache(self._calendar)

    @classmethod
    def of(cls, data: MarketData, settings: Settings) -> "VectorisedBacktest | None":
        """Return None unless costs are proportional, and no other setting can change an order."""
        fees, slippage = settings.fees, settings.slippage
        plain = not (settings.actions.all or settings.volume_cap or settings.rules)
        if settings.instruments:  # whole contracts, ticks, rolls and funding need the engine
            return None
        if settings.limits and settings.limits.kill_switch:
            return None
        if data.overlaps or data.sometimes_suspended:
            return None
        if not plain or settings.fractional is False or type(slippage) is not FixedBpsSlippage:
            return None
        if type(fees) is BpsCommission:
            return cls(data, settings, float(fees.bps + slippage.bps) / 10_000)
        if type(fees) is FlatCommission and not fees.amount:
            return cls(data, settings, float(slippage.bps) / 10_000)
        return None

    def curve(self, weights: Floats, rebalance: Rebalance, delay: int = 0) -> Curve | None:
        """Return the curve with every fill `delay` bars late, or None if it needs the engine."""
        wanted = carried_forward(weights)[self._first :]
        trades = np.diff(wanted, axis=0, prepend=0).any(axis=1) | self._due(rebalance)
        decided = np.flatnonzero(trades[: max(len(wanted) - delay, 0)])
        # An order at the last close never fills, but a limit can still deny it.
        placed, asked = decided + delay, self._within_limit(wanted[decided] * self._listed[decided])
        # A holding period runs from one fill to the next. The first is spent in cash.
        starts = np.append(0, placed[placed < len(wanted) - 1] + 1)
        targets = np.vstack([0 * wanted[0], asked])[: len(starts)]
        if self._meets_a_halt(asked, placed):
            return None
        period = np.arange(len(starts)).repeat(np.diff(starts, append=len(wanted)))

        # Within a period, amounts are per unit of the equity that it starts with.
        shares, cash = targets / self._opens[starts], 1 - targets.sum(axis=1)
        values = shares[period] * self._closes
        short = -np.minimum(values, 0).sum(axis=1)
        borrowed = np.cumsum(np.append(0, short[:-1]) * self._borrow)
        owes = (cash < 0).astype(np.intp)
        opening = self._growth[owes, starts]
        grown = self._growth[owes[period], np.arange(len(period))] / opening[period]
        at_close = cash[period] * grown + values.sum(axis=1) - (borrowed - borrowed[starts][period])
        ending = shares[:-1] * self._opens[starts[1:]]
        grown = self._growth[owes[:-1], starts[1:]] / opening[:-1]
        at_end = cash[:-1] * grown + ending.sum(axis=1) - np.diff(borrowed[starts])
        growth = at_end
        for _ in range(2):  # costs depend on the amount traded, which depends on the costs
            turnover = np.abs(targets[1:] * growth[:, None] - ending).sum(axis=1)
            growth = at_end - self._cost * turnover
        if min(at_close.min(), growth.min(initial=1)) < 1 - CLEARANCE:  # ruin is near
            return None
        if self._needs_frozen_money(ending / at_end[:, None], targets[1:], starts[1:]):
            return None
        if self._terms.margin and self._strains_margin(shares[period], cash[period], at_close):
            return None
        start = float(self._settings.initial_cash) * np.cumprod(np.append(1, growth))
        equity = start[period] * at_close
        if limits := self._settings.limits:
            held = (shares * start[:, None])[period]
            at_open = equity - (held * (self._closes - self._opens)).sum(axis=1)
            if (
                self._nears_a_size_limit(limits, asked, placed, held, equity, at_open)
                or self._nears_a_loss_limit(limits, equity, at_open)
                or self._may_be_denied(limits, wanted[decided], placed)
            ):
                return None
        return Curve(self._index, equity, self._per_year, self._settings.risk_free)

    def _meets_a_halt(self, asked: Floats, placed: Positions) -> bool:
        """Whether an order would wait for a symbol's next bar, and so fill at another price."""
        traded = asked != 0
        traded[1:] |= asked[:-1] != 0
        fills = np.minimum(placed + 1, len(self._halted) - 1)
        return bool((traded & (self._halted[placed] | self._halted[fills])).any())

    def _needs_frozen_money(self, before: Floats, after: Floats, fills: Positions) -> bool:
        """Whether going between these weights relies on closing a holding whose bars have ended."""
        closed = np.maximum(np.sign(before) * (before - after), 0)
        frozen = (closed * (self._ended[fills] & self._listed[fills])).sum(axis=1)
        return bool((frozen > TOLERANCE * np.abs(after).sum(axis=1)).any())

    def _strains_margin(self, shares: Floats, cash: Floats, equity: Floats) -> bool:
        """Whether a margin call is near, or it has a loan beside shorts, which is not modelled."""
        assert self._terms.margin
        short = -(np.minimum(shares, 0) * self._closes).sum(axis=1)
        lows, highs = (self._data.panel(field)[self._first :] for field in ("low", "high"))
        worst = np.where(shares > 0, np.fmin(lows, self._closes), np.fmax(highs, self._closes))
        least = equity + (shares * (worst - self._closes)).sum(axis=1)
        needed = float(self._terms.margin.maintenance) * (np.abs(shares) * worst).sum(axis=1)
        return bool((needed > CLEARANCE * least).any() or ((short > 0) & (short > cash)).any())

    def _nears_a_size_limit(
        self,
        limits: RiskLimits,
        asked: Floats,
        placed: Positions,
        held: Floats,
        at_close: Floats,
        at_open: Floats,
    ) -> bool:
        """An order is judged twice: at the close when it is placed, and at the next open."""
        sizes = np.abs(asked) * (1 - ROUNDING)
        if _exceeds(sizes.sum(axis=1), limits.max_gross_exposure):
            return True
        if _exceeds(sizes, limits.max_position_weight):
            return True
        if not (limits.max_position_value or limits.max_order_value):
            return False
        fills = np.minimum(placed + 1, len(held) - 1)
        for bars, equity, prices in (placed, at_close, self._closes), (fills, at_open, self._opens):
            goals = asked * equity[bars, None]
            if _exceeds(np.abs(goals) / CLEARANCE, limits.max_position_value):
                return True
            orders = goals - held[placed] * prices[bars]
            if _exceeds(np.abs(orders) / CLEARANCE, limits.max_order_value):
                return True
        return False

    def _nears_a_loss_limit(self, limits: RiskLimits, at_close: Floats, at_open: Floats) -> bool:
        """Losses count at the open too, where a gap may be gone again by the close."""
        lowest = np.minimum(at_close, at_open)[1:]
        falls = 1 - lowest / np.maximum.accumulate(at_close[:-1])
        if _exceeds(_with_clearance(falls), limits.max_drawdown):
            return True
        if not limits.max_daily_loss:
            return False
        day_start = at_close[np.maximum(self._day_starts[1:] - 1, 0)]
        return _exceeds(_with_clearance(1 - lowest / day_start), limits.max_daily_loss)

    def _may_be_denied(self, limits: RiskLimits, wanted: Floats, placed: Positions) -> bool:
        """Whether it orders a symbol that is not allowed, or may place too many orders in a day."""
        if limits.allowed_symbols is not None:
            others = [symbol not in limits.allowed_symbols for symbol in self._data.symbols]
            if wanted[:, others].any():
                return True
        if limits.max_orders_per_day is None:
            return False
        # A target counts once for each symbol that it may trade: at most all those wanted so far.
        counts = np.logical_or.accumulate(wanted != 0).sum(axis=1)
        return _exceeds(np.bincount(self._day_starts[placed], counts), limits.max_orders_per_day)

    @cached_property
    def _day_starts(self) -> Positions:
        return day_starts(self._index)

    def _within_limit(self, weights: Floats) -> Floats:
        needs = excess(weights, self._terms, self._rates)
        return np.asarray(weights / np.maximum(needs, 1)[:, None])

    def _calendar(self, rebalance: Rebalance) -> NDArray[np.bool_]:
        if isinstance(rebalance, str):
            return np.array(list(map(CALENDARS[rebalance], market_events(self._data, self._first))))
        bars = np.arange(len(self._index))
        return np.asarray(bars % rebalance == 0 if rebalance else bars < 0)


def _with_clearance(falls: Floats) -> Floats:
    """Return the worst that these falls may be. Past a half, the error is in what is left."""
    return np.minimum(falls / CLEARANCE, 1 - (1 - falls) * CLEARANCE)


def _exceeds(values: NDArray[Any], limit: Decimal | int | None) -> bool:
    return limit is not None and bool(values.max(initial=0) > float(limit))


def agrees(quick: Curve | None, ledger: Curve) -> bool:
    """Whether the two curves are so close that no statistic could tell them apart."""
    if quick is None or len(quick.equity) != len(ledger.equity) or len(quick.equity) < 2:
        return False
    errors, spread = quick.returns - ledger.returns, ledger.returns.std()
    bias = abs(errors.mean()) * np.sqrt(len(errors))
    return bool(max(errors.std(), bias) <= TOLERANCE * spread)
