"""Does it make money once costs are paid, and where does the money come from?"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from backtester import Result
from backtester.core.money import EXACT
from backtester.core.times import DAY, Nanos, to_nanos
from backtester.data.bar_table import Floats
from verify.checks.check import Category, Check, CheckKind, NotCheckedError, check
from verify.checks.evidence import Evidence
from verify.curves.curve import Curve

NEVER_TRADED = "it never traded"
NO_MARKET = "no market prices were given"
SIGNIFICANT_T = 1.645  # one-sided, at 95%
MOSTLY = 0.5
# (name, pandas frequency, days). A run is split by the longest one of which it spans
# FEWEST_PERIODS.
PERIODS = (
    ("year", "Y", 365.25),
    ("quarter", "Q", 365.25 / 4),
    ("month", "M", 365.25 / 12),
    ("week", "W", 7),
    ("day", "D", 1),
    ("hour", "h", 1 / 24),
)
FEWEST_PERIODS = 2.5
ORDINARY_RATE = 0.05  # a year


@check(
    Category.ECONOMICS,
    required=True,
    failed="it makes no money after costs",
    skipped="it never traded",
)
def net_profit(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.result is not None:
        if evidence.result.metrics.trade_count:
            return _ledger_profit(rule, evidence.result)
        fix = "Check its entry rule and its symbols, or give it more bars or more cash."
        return rule.skips(NEVER_TRADED, (evidence.agent and evidence.agent.refusals) or fix)
    if (curve := evidence.curve) is None:
        return rule.skips(evidence.no_run)
    if not curve.returns.any():
        return rule.skips("its equity never moves", "Pass the curve of a run that traded.")
    total = curve.total_return
    outcome = f"{abs(total):,.1%}, after whatever costs its own engine charged"
    if total > 0:
        return rule.passes(f"It gains {outcome}.", total_return=total)
    fix = "Run it without costs, to see whether the idea or the trading loses the money."
    return rule.fails(f"It loses {outcome}.", fix, total_return=total)


def _ledger_profit(rule: CheckKind, result: Result) -> Check:
    metrics = result.metrics
    profit = EXACT.subtract(result.portfolio.equity, result.settings.initial_cash)
    facts = {
        "profit": profit,
        "total_return": metrics.total_return,
        "costs": metrics.total_costs,
        "fills": metrics.trade_count,
    }
    fills = f"{metrics.trade_count:,} fill{'s' * (metrics.trade_count > 1)}"
    outcome = (
        f"{abs(float(profit)):,.2f} ({metrics.total_return:+,.1%}) after "
        f"{float(metrics.total_costs):,.2f} of costs on {fills}"
    )
    if profit > 0:
        return rule.passes(f"It gains {outcome}.", **facts)
    if result.ruined:
        return rule.fails(f"It is ruined, losing {outcome}.", "Take less risk.", **facts)
    if EXACT.add(profit, metrics.total_costs) > 0:
        fix = "Costs take all that it earns. Trade less often, or look for larger moves."
    else:
        fix = "It loses even before costs, so cheaper trading will not save it."
    return rule.fails(f"It loses {outcome}.", fix, **facts)


def sound_curve(evidence: Evidence) -> Curve:
    """Return the run's curve, or skip the check if its returns mean nothing."""
    if evidence.result is not None and not evidence.result.metrics.trade_count:
        raise NotCheckedError(NEVER_TRADED)
    if evidence.unsound or evidence.curve is None:
        raise NotCheckedError(evidence.unsound)
    return evidence.curve


@check(Category.ECONOMICS)
def buy_and_hold(rule: CheckKind, evidence: Evidence) -> Check:
    curve, fit = sound_curve(evidence), evidence.attribution
    if (baseline := evidence.baseline) is None:
        return rule.skips(NO_MARKET)
    facts = {
        "total_return": curve.total_return,
        "sharpe": curve.sharpe,
        "baseline_total_return": baseline.total_return,
        "baseline_sharpe": baseline.sharpe,
    }
    summary = f"It returns {_record(curve)}; buy-and-hold returns {_record(baseline)}."
    trails = curve.total_return < baseline.total_return and curve.sharpe < baseline.sharpe
    # With an alpha of its own it is worth holding beside the market, even if it trails it.
    if trails and not (fit and fit.alpha_t >= SIGNIFICANT_T):
        fix = "Holding the market paid more, and more for its risk. Hold that, or find an edge."
        return rule.warns(summary, fix, **facts)
    return rule.passes(summary, **facts)


def _record(curve: Curve) -> str:
    ratio = "" if np.isnan(curve.sharpe) else f" at a Sharpe ratio of {curve.sharpe:.2f}"
    return f"{curve.total_return:+,.1%}{ratio}"


@check(Category.ECONOMICS)
def market_exposure(rule: CheckKind, evidence: Evidence) -> Check:
    curve = sound_curve(evidence)
    if (fit := evidence.attribution) is None:
        return rule.skips("the baseline never moves" if evidence.baseline else NO_MARKET)
    alpha, share = fit.alpha * curve.per_year, fit.market_share
    facts: dict[str, Any] = {
        "alpha": alpha,
        "alpha_error": fit.alpha_error * curve.per_year,
        "alpha_t": fit.alpha_t,
        "beta": fit.beta,
        "beta_error": fit.beta_error,
        "market_share": share,
    }
    figures = f"alpha is {alpha:+,.1%} a year (t = {fit.alpha_t:.1f}) at a beta of {fit.beta:.2f}"
    if np.isnan(share) or curve.total_return <= 0:
        return rule.skips(f"it has no profit above cash to explain; its {figures}", **facts)
    part = "none" if share <= 0 else "all" if share >= 1 else f"{share:.0%}"
    summary = f"Its {figures}. Market exposure explains {part} of the profit."
    if share > MOSTLY and fit.alpha_t < SIGNIFICANT_T:
        fix = "A fixed holding of the market earns that part. Hedge it, and judge what is left."
        return rule.warns(summary, fix, **facts)
    return rule.passes(summary, **facts)


@check(Category.ECONOMICS, skipped="its profit may be only interest, and no rate was given")
def risk_free(rule: CheckKind, evidence: Evidence) -> Check:
    """With no rate given, the interest that a fund of bills pays would count as an edge."""
    curve = sound_curve(evidence)
    if curve.risk_free is not None:
        return rule.passes("Returns are measured over the interest rate that was given.")
    edge = float(curve.returns.mean())
    if (fit := evidence.attribution) and 0 < fit.alpha < edge:
        edge = fit.alpha
    if edge <= 0 or _earned_in_calm(evidence, curve) <= MOSTLY * edge:
        return rule.passes("No interest rate was given, and its result does not turn on one.")
    return replace(rule, required=True).skips(
        "it earns in a market so calm that its profit may be only interest, and no rate was given",
        "Pass risk_free= with what cash earned: a Series by date if the rate moved, or else a "
        "number, which may be 0.",
    )


def _earned_in_calm(evidence: Evidence, curve: Curve) -> float:
    """Return the part of its mean return that came from symbols as calm as a money-market fund."""
    if (run := evidence.fault_profit) is None:
        market = evidence.baseline or curve
        return float(curve.returns.mean()) * _is_calm(market.returns, to_nanos(market.index))
    calm = [_is_calm(bars.moves, bars.times) for bars in run.universe]
    return float((run.holdings.profit[1:, calm].sum(axis=1) / curve.equity[:-1]).mean())


def _is_calm(returns: Floats, times: Nanos) -> bool:
    """Whether ordinary interest exceeds the risk, both over a year and over all these bars."""
    years = float(times[-1] - times[0]) / (365.25 * DAY)
    return bool(returns.var() * len(returns) < ORDINARY_RATE**2 * years * min(years, 1))


@check(Category.ECONOMICS)
def periods(rule: CheckKind, evidence: Evidence) -> Check:
    curve = sound_curve(evidence)
    days = (curve.index[-1] - curve.index[0]) / pd.Timedelta(days=1)
    for name, frequency, length in PERIODS:
        if days >= FEWEST_PERIODS * length:
            return _by_period(rule, curve, name, frequency)
    return rule.skips("the run is too short to split into periods")


def _by_period(rule: CheckKind, curve: Curve, name: str, frequency: str) -> Check:
    # A return belongs to the period in which it ends, by the market's own clock.
    stamps = curve.index[1:].tz_localize(None).to_period(frequency)
    ends = np.flatnonzero(np.append(stamps[1:] != stamps[:-1], True))
    marks = curve.equity[np.append(0, ends + 1)]
    labels, growth = [str(stamps[end]) for end in ends.tolist()], marks[1:] / marks[:-1]
    facts = {"period": name, "labels": labels, "returns": (growth - 1).tolist()}
    if len(labels) < 2:
        return rule.skips(f"all its returns fall in one {name}", **facts)
    tally = f"gains in {np.count_nonzero(growth > 1):,} of {len(labels):,} {name}s"
    if curve.total_return <= 0:
        return rule.skips(f"it has no profit to trace; it {tally}", **facts)
    best = int(growth.argmax())
    rest = float(np.delete(growth, best).prod() - 1)
    summary = (
        f"It {tally}. The best, {labels[best]}, returns {growth[best] - 1:+,.1%}, "
        f"and the others together {rest:+,.1%}"
    )
    if rest > 0:
        return rule.passes(f"{summary}.", **facts, without_best=rest)
    fix = f"Find out what was special about {labels[best]}, and test it on more history."
    summary += f": one {name} makes all the profit."
    return rule.warns(summary, fix, **facts, without_best=rest)
