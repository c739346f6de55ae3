"""Split the gap between the result that code reported of itself and ours into its causes.

Its decisions are replayed on our ledger with its own fills and costs. Then one term at a time is
changed to ours: the look-ahead is removed, fills move to the next open, and the user's costs apply.
What our ledger cannot reproduce even on its own terms is the rest.
"""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from backtester import BpsCommission, FixedBpsSlippage, MarketData, Shorting
from backtester.data.bar_table import Floats
from backtester.settings import Settings
from backtester.strategies.scaling import with_shorting
from verify.curves.curve import Curve
from verify.curves.replay import replay
from verify.subjects.decisions import Decisions, Reported, Weights


class Step(NamedTuple):
    """The result once this cause, and those before it, are taken out."""

    cause: str  # "reported", "look_ahead", "fills", "costs" or "rest"
    total_return: float
    change: float | None  # in the total return, from the step before
    sharpe: float | None


@dataclass(frozen=True)
class Gap:
    steps: tuple[Step, ...]  # the last one's figures are those of our ledger
    is_leak_priced: bool = True  # if not, a leak that was found is still in every step


def explain_gap(
    decisions: Decisions,
    honest: Decisions | None,
    data: MarketData,
    settings: Settings,
    ours: Curve,
) -> Gap | None:
    """Return None if the code reported no result.

    `honest` is what it decides point in time, or None if it leaks and that was not replayed.
    `ours` is the curve of `decisions` on the user's terms.
    """
    reported = decisions.reported
    if reported is None or (reported.returns is None and reported.total_return is None):
        return None
    settings = replace(settings, on_reject="record")
    own_bars = filled_at_the_close(data, settings) if reported.fills_at_close else data
    own_terms = _on_its_terms(settings, reported)
    size = len(data.timeline) - settings.first_bar(data)

    def growth(curve: Curve) -> Floats:
        """A ruined run ends early, and has nothing left from then on."""
        own = np.maximum(curve.equity / curve.equity[0], 0)
        return np.pad(own, (0, size - len(own)), mode="edge")

    def replayed(made: Decisions, bars: MarketData, terms: Settings) -> Floats:
        return growth(Curve.of(replay(made, bars, terms)))

    clean, as_held = honest or decisions, _as_held(decisions, reported)
    ladder = [replayed(as_held, own_bars, own_terms)]
    ladder.append(ladder[0] if clean is as_held else replayed(clean, own_bars, own_terms))
    ladder.append(ladder[1] if own_bars is data else replayed(clean, data, own_terms))
    ladder.append(growth(ours) if clean is decisions else replayed(clean, data, settings))
    if reported.returns is None:
        theirs = np.append(np.full(size - 1, np.nan), 1 + float(reported.total_return or 0))
    else:
        theirs = np.append(1, np.cumprod(1 + np.nan_to_num(reported.returns[-size:][1:])))
    # The rest is carried down as a ratio. As a difference, a leak's huge result would magnify it.
    ratio = np.divide(theirs, ladder[0], out=np.ones(size), where=ladder[0] > 0)
    levels = [theirs, *(each * ratio for each in ladder[1:]), ladder[-1]]
    curve = replace(ours, index=data.index[-size:])
    steps: list[Step] = []
    for cause, level in zip(
        ("reported", "look_ahead", "fills", "costs", "rest"), levels, strict=True
    ):
        total = float(level[-1] - 1)
        sharpe = replace(curve, equity=level).sharpe if (level > 0).all() else None
        steps.append(Step(cause, total, total - steps[-1].total_return if steps else None, sharpe))
    return Gap(tuple(steps), honest is not None)


def _as_held(decisions: Decisions, reported: Reported) -> Decisions:
    """Return the decisions as early as the code's own profit had them."""
    if reported.held is None or not isinstance(decisions, Weights):
        return decisions
    return replace(decisions, values=reported.held)


def _on_its_terms(settings: Settings, reported: Reported) -> Settings:
    fees = BpsCommission(Decimal(f"{reported.cost_bps:.6f}"))
    shorting = with_shorting(settings.account_terms).shorting
    free_shorts = shorting and Shorting.restored(**vars(shorting) | {"borrow_bps": 0})
    return replace(settings, fees=fees, slippage=FixedBpsSlippage(0), shorting=free_shorts)


def filled_at_the_close(data: MarketData, settings: Settings) -> MarketData:
    """Return bars that open at the close before them, so that orders fill where they were made."""
    schedule, by_symbol = settings.schedule(data), {}
    for symbol, bars in data.by_symbol.items():
        own, every = bars.values, np.arange(len(bars.times))
        factors = schedule.factors(
            symbol, "close", every, len(every)
        )  # across a split or a dividend
        opens = np.append(own["open"][0], own["close"][:-1] * factors[:-1] / factors[1:])
        ranges = {"high": np.maximum(own["high"], opens), "low": np.minimum(own["low"], opens)}
        # Bars of closes alone would otherwise open at their own close.
        columns = {"open": bars.columns["close"], **bars.columns}
        by_symbol[symbol] = replace(bars, values={**own, **ranges, "open": opens}, columns=columns)
    return MarketData.of_bar_table(replace(data.bar_table, by_symbol=by_symbol))
