"""Would the profit outlast dearer, later or larger trades than the run assumed?"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backtester import Result, TargetEvent
from backtester.core.times import to_nanos
from backtester.data.bar_table import Floats
from verify.checks.check import Category, Check, CheckKind, NotCheckedError, check
from verify.checks.economics import NEVER_TRADED, sound_curve
from verify.checks.evidence import Evidence
from verify.curves.curve import Curve
from verify.curves.holdings import HoldingsByBar, multipliers, sizes
from verify.pricing.liquidity import BPS, SLACK, VOLUME_CAP
from verify.quality.fault_profit import FaultProfit
from verify.tables.availability import DEFAULT_DELAY

SAFE_MARGIN = 1.5  # of the break-even cost over the cost paid
COST_LEVELS = 9
# This share of the money traded may exceed the volume cap, so one thin bar does not set capacity.
OUTSIZED = 0.05
MOST_LOST = 0.5  # of the profit, when a table is published late


@dataclass(frozen=True)
class Trading:
    """A finished run that has at least one fill."""

    result: Result
    curve: Curve
    holdings: HoldingsByBar
    run: FaultProfit

    @classmethod
    def of(cls, evidence: Evidence) -> "Trading":
        """Skips the check if there are no fills to study."""
        if (run := evidence.fault_profit) is None or (curve := evidence.curve) is None:
            raise NotCheckedError(evidence.no_run)
        if not run.result.metrics.trade_count:
            raise NotCheckedError(NEVER_TRADED)
        return cls(run.result, curve, run.holdings, run)

    @property
    def paid_bps(self) -> float:
        """Commission and slippage, over the money traded."""
        metrics = self.result.metrics
        paid = float(metrics.commission) + float(metrics.slippage)
        return BPS * paid / float(self.holdings.traded.sum())

    @property
    def rows(self) -> slice:
        """The scored part of the data's timeline."""
        return slice(self.holdings.first, self.holdings.first + len(self.curve.equity))

    def paid_by_bar(self) -> Floats:
        fills = [trade.fill for trade in self.result.portfolio.trade_log]
        bars = to_nanos(self.curve.index).searchsorted([fill.timestamp.value for fill in fills])
        paid = [float(fill.commission) + float(fill.slippage) for fill in fills]
        return np.asarray(np.bincount(bars, paid, len(self.curve.equity)), dtype=float)

    def compounds(self) -> bool:
        """Whether its orders grow with the account, so that a cost also shrinks all later ones."""
        if self.result.ruined:
            return False
        orders = (order.event for order in self.result.order_book.all)
        if any(isinstance(order, TargetEvent) and any(order.weights.values()) for order in orders):
            return True
        # Share orders may still be sized from equity. Then weights are what holds steady.
        bars, symbols = np.nonzero((self.holdings.traded > 0) & (self.holdings.weights != 0))
        if len(bars) < 2:
            return False
        weights = np.abs(self.holdings.weights[bars, symbols])
        shares = np.abs(self.holdings.shares[bars, symbols])
        values = weights * self.curve.equity[bars]
        by_weight, *fixed = (_scatter(each, symbols) for each in (weights, shares, values))
        return by_weight < min(fixed) and min(fixed) > 1e-9


def _scatter(amounts: Floats, symbols: NDArray[np.intp]) -> float:
    """How far sizes stray, in proportion, from the usual one for their symbol."""
    logs = np.log(amounts)
    usual = np.bincount(symbols, logs)[symbols] / np.bincount(symbols)[symbols]
    return float((logs - usual).std())


@check(Category.ECONOMICS)
def costs(rule: CheckKind, evidence: Evidence) -> Check:
    trading = Trading.of(evidence)
    metrics, paid = trading.result.metrics, trading.paid_bps
    traded = float(trading.holdings.traded.sum())
    facts = {
        "paid_bps": paid,
        "traded": traded,
        "commission": metrics.commission,
        "slippage": metrics.slippage,
        "borrow": metrics.borrow,
    }
    if not paid:
        return rule.warns(
            f"It pays no commission and no slippage on {traded:,.0f} traded.",
            "No market is free. Pass your broker's fees=, and half the spread as slippage=.",
            **facts,
        )
    return rule.passes(
        f"It pays {_bps(paid)} on {traded:,.0f} traded: {float(metrics.commission):,.2f} of "
        f"commission and {float(metrics.slippage):,.2f} of slippage.",
        **facts,
    )


@check(Category.ECONOMICS)
def break_even(rule: CheckKind, evidence: Evidence) -> Check:
    trading = Trading.of(evidence)
    curve = sound_curve(evidence)
    # Find its return before costs, and the turnover that each unit of cost is paid on. Use logs if
    # its order sizes grow with the account.
    compounds, paid = trading.compounds(), trading.paid_bps
    account = curve.equity[:-1] if compounds else curve.equity[0]
    net = math.log(curve.equity[-1] / curve.equity[0]) if compounds else curve.total_return
    gross = net + float((trading.paid_by_bar()[1:] / account).sum())
    turnover = float((trading.holdings.traded.sum(axis=1)[1:] / account).sum())
    limit = BPS * gross / turnover
    levels = np.linspace(0, SAFE_MARGIN * max(limit, paid, 1), COST_LEVELS)
    left = gross - turnover * levels / BPS
    facts = {
        "break_even_bps": max(limit, 0.0),
        "paid_bps": paid,
        "compounds": compounds,
        "cost_bps": levels.tolist(),
        "total_returns": (np.expm1(left) if compounds else np.maximum(left, -1)).tolist(),
    }
    if limit <= 0:
        return rule.skips("it makes nothing even if trading is free", **facts)
    summary = f"Its profit is gone if each fill costs {_bps(limit)}; it pays {_bps(paid)}."
    if limit < SAFE_MARGIN * paid or net <= 0:
        fix = "Measure your real costs before you trade it. Fewer trades would widen the margin."
        return rule.warns(summary, fix, **facts)
    return rule.passes(summary, **facts)


@check(Category.ECONOMICS)
def delay(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.result is None:
        return rule.skips(evidence.no_run)
    curve = sound_curve(evidence)
    if not evidence.delayed:
        return rule.skips("its orders could not be replayed late")
    curves = (curve, *evidence.delayed)
    returns = [each.total_return for each in curves]
    facts: dict[str, Any] = {
        "bars_late": list(range(len(curves))),
        "total_returns": returns,
        "sharpes": [each.sharpe for each in curves],
    }
    late = " and ".join(
        f"{total:+,.1%} {lateness} late"
        for total, lateness in zip(returns[1:], ("with fills one bar", "two bars"), strict=False)
    )
    figures = f"returns {returns[0]:+,.1%} on time, {late}"
    if returns[0] <= 0:
        return rule.skips(f"it has no profit to lose; it {figures}", **facts)
    if returns[1] <= 0:
        return rule.warns(
            f"One bar of delay removes the profit: it {figures}.",
            "Make sure that you can fill at the very next open, and that the profit is not the "
            "bounce between bid and ask. Finer bars would show how fast you must be.",
            **facts,
        )
    return rule.passes(f"It {figures}.", **facts)


@check(Category.ECONOMICS)
def spread(rule: CheckKind, evidence: Evidence) -> Check:
    trading = Trading.of(evidence)
    if evidence.vouched.spread:
        return _vouched_spread(rule, evidence.vouched.spread_bps, trading.paid_bps)
    if evidence.data.closes_only:
        fix = 'State the spread that real quotes show, in bps, as in vouch={"spread": 2}.'
        return rule.skips("the bars have only closes, which do not show a spread", fix)
    traded = trading.holdings.traded.sum(axis=0)
    estimates = np.array(trading.run.spreads)
    known = ~np.isnan(estimates).any(axis=1)
    weights = traded[traded > 0][known]
    if (covered := float(weights.sum() / traded.sum())) < 0.5:
        return rule.skips("its bars are too few, or lack the highs and lows that show a spread")
    averages = BPS * np.average(estimates[known], axis=0, weights=weights)
    by_edge, by_closes, by_ranges, noise, likely, least = averages
    paid = trading.paid_bps
    facts = {
        "edge_bps": float(by_edge),
        "abdi_ranaldo_bps": float(by_closes),
        "corwin_schultz_bps": float(by_ranges),
        "noise_bps": float(noise),
        "least_spread_bps": float(least),
        "paid_bps": paid,
        "covered": covered,
    }
    summary = (
        f"The bars suggest a spread of {_bps(by_edge)} (EDGE), {_bps(by_closes)} (Abdi-Ranaldo) "
        f"or {_bps(by_ranges)} (Corwin-Schultz), where up to {_bps(noise)} can be noise. "
    )
    if not least:
        return rule.passes(f"{summary}It pays {_bps(paid)} a fill.", **facts)
    summary += f"A fill would cost at least {_bps(least / 2)}, and it pays {_bps(paid)}."
    if least / 2 > paid * SLACK:
        fix = (
            f"Run it again with slippage=FixedBpsSlippage({math.ceil(likely / 2)}), half the "
            'estimate. If real quotes show another spread, state it, as in vouch={"spread": 2}.'
        )
        return rule.warns(summary, fix, **facts)
    return rule.passes(summary, **facts)


def _vouched_spread(rule: CheckKind, bps: float | None, paid: float) -> Check:
    if bps is None:
        summary = f"You vouch that the {_bps(paid)} it pays a fill cover the spread."
        return rule.passes(summary, paid_bps=paid)
    summary = f"You vouch for a spread of {_bps(bps)}. A fill costs half, and it pays {_bps(paid)}."
    if bps / 2 > paid * SLACK:
        fix = f"Run it again with slippage=FixedBpsSlippage({bps / 2:g})."
        return rule.warns(summary, fix, vouched_bps=bps, paid_bps=paid)
    return rule.passes(summary, vouched_bps=bps, paid_bps=paid)


@check(Category.ECONOMICS)
def capacity(rule: CheckKind, evidence: Evidence) -> Check:
    trading = Trading.of(evidence)
    data, settings = trading.result.inputs.data, trading.result.settings
    volume, opens = (data.panel(field)[trading.rows] for field in ("volume", "open"))
    # Currency and index feeds write zero on every bar, for a volume that nobody counts.
    known = (trading.holdings.traded > 0) & ~np.isnan(volume) & (volume > 0).any(axis=0)
    traded = trading.holdings.traded[known]
    if (covered := float(traded.sum() / trading.holdings.traded.sum())) < 0.5:
        return rule.skips("most of the bars that it trades on have no volume")
    value = volume * sizes(opens, data, settings) * multipliers(data, settings)
    room = value[known] / traded  # how many times each fill fits in its bar
    order = np.argsort(room, kind="stable")
    tight = float(room[order[np.cumsum(traded[order]).searchsorted(OUTSIZED * traded.sum())]])
    cap, cash = float(settings.volume_cap or VOLUME_CAP), float(settings.initial_cash)
    size = cash * cap * tight
    facts = {
        "capacity": size,
        "first_order_capacity": cash * cap * float(room.min()),
        "initial_cash": cash,
        "volume_cap": cap,
        "covered": covered,
    }
    summary = (
        f"Its larger orders reach {100 * cap:g}% of a bar's volume with starting cash of "
        f"{size:,.0f}; it starts with {cash:,.0f}."
    )
    # Under its own volume_cap the engine has already cut the fills, and the figures show it.
    if size < cash and settings.volume_cap is None:
        fix = (
            f"Start with less cash, or pass volume_cap={cap:g} to fill only what the bars allow. "
            "If the volume column counts ticks or lots, convert it to units or drop it."
        )
        return rule.warns(summary, fix, **facts)
    return rule.passes(summary, **facts)


@check(Category.ECONOMICS)
def publication_timing(rule: CheckKind, evidence: Evidence) -> Check:
    """How much of the profit is left if each published table comes out later than it says?"""
    curve = evidence.curve
    if curve is None or evidence.leak:
        return rule.skips(str(evidence.unsound))
    if not evidence.late_tables:
        return rule.skips("it was not run with published tables that could be delayed")
    days, on_time = DEFAULT_DELAY.days, curve.total_return
    ran = {name: late for name, late in evidence.late_tables.items() if late}
    moved = {
        n: c.total_return for n, c in ran.items() if not np.array_equal(c.equity, curve.equity)
    }
    facts = {"days": days, "on_time": on_time, "late": {n: c.total_return for n, c in ran.items()}}
    parts = [f"{late:+.1%} with {name}" for name, late in moved.items()]
    summary = f"It returns {on_time:+.1%}, but {', and '.join(parts)} published {days} days later."
    if owing := [name for name, late in moved.items() if 0 < on_time > late / (1 - MOST_LOST)]:
        return rule.warns(
            f"{summary} Most of its profit depends on when {owing[0]} came out.",
            f"Make sure that the time column of {owing[0]} says when each row was published, not "
            "when its period ended or its event happened.",
            **facts,
        )
    if crashed := evidence.late_tables.keys() - ran.keys():
        fix = "Let it run while a table is empty or out of date."
        return rule.skips(
            f"it crashes with {min(crashed)} published {days} days later", fix, **facts
        )
    if moved:
        return rule.passes(summary, **facts)
    return rule.passes(
        f"It trades the same with any one table published {days} days later.", **facts
    )


def _bps(value: float) -> str:
    return f"{value:.2g} bps" if 0 < value < 1 else f"{value:,.1f} bps"
