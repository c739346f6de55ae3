"""Other views of whether luck could have given this result. They report, and at most warn."""

import math

import numpy as np

from verify.checks.check import Category, Check, CheckKind, NotCheckedError, check
from verify.checks.evidence import Evidence
from verify.curves.curve import Curve
from verify.statistics import sharpe
from verify.statistics.bootstrap import FEWEST_BARS, RESAMPLES, block_length, intervals
from verify.statistics.overfitting import SLICES
from verify.statistics.sharpe import Moments
from verify.statistics.timing import draw_shifts, timing_test

CONFIDENCE = 0.95
FEWEST_TRADES = 30
STEADY = 0.05  # weights that vary by less than this share of their size are not timed
LOGIT_BINS = 21  # odd, so that the median rank has a bin of its own
TOO_SHORT = f"it has fewer than {FEWEST_BARS} returns"
MORE_HISTORY = "Test it unchanged on more history, or on other markets."


def _sound_returns(evidence: Evidence) -> tuple[Curve, Moments]:
    """Return the run's curve and its moments, or skip the check if they mean nothing."""
    if evidence.unsound or evidence.curve is None or evidence.moments is None:
        raise NotCheckedError(evidence.unsound or evidence.no_run)
    return evidence.curve, evidence.moments


@check(Category.STATISTICS)
def probabilistic_sharpe(rule: CheckKind, evidence: Evidence) -> Check:
    curve, moments = _sound_returns(evidence)
    plain, cautious = sharpe.probabilistic_sharpe(moments), sharpe.cautious_confidence(curve.excess)
    adjusted = sharpe.adjusted_annual_sharpe(curve.excess, curve.per_year)
    facts = {
        "probabilistic_sharpe": plain,
        "cautious": cautious,
        "sharpe": curve.sharpe,
        "adjusted_sharpe": adjusted,
        "skew": moments.skew,
        "kurtosis": moments.kurtosis,
    }
    summary = (
        f"Its Sharpe ratio is {curve.sharpe:.2f}, or {adjusted:.2f} allowing for autocorrelation. "
        f"Before any search is priced, the confidence that it is truly above zero is "
        f"{percent(plain)}"
    )
    if cautious and cautious >= CONFIDENCE:
        return rule.passes(f"{summary}.", **facts)
    if cautious and plain >= CONFIDENCE:
        summary += f", but {percent(cautious)} discounting outliers and autocorrelation"
    return rule.warns(f"{summary}; {CONFIDENCE:.0%} is wanted.", MORE_HISTORY, **facts)


@check(Category.STATISTICS)
def deflated_sharpe(rule: CheckKind, evidence: Evidence) -> Check:
    curve, moments = _sound_returns(evidence)
    trials, measured = evidence.trials.count, _variance_of_trials(evidence)
    variance = 1 / (moments.bars - 1) if measured is None else measured
    deflated = sharpe.deflated_sharpe(moments, trials, variance)
    hurdle = math.sqrt(variance * curve.per_year) * sharpe.expected_maximum(trials)
    facts = {
        "deflated_sharpe": deflated,
        "n_trials": trials,
        "hurdle": hurdle,
        "variance": variance,
        "variance_from": "sampling noise" if measured is None else "trials",
    }
    summary = f"The Deflated Sharpe ratio is {percent(deflated)}"
    if trials == 1:
        summary += ", with only one trial to allow for."
    else:
        spread = "by sampling noise alone" if measured is None else "as the searched variants do"
        summary += (
            f". The luckiest of {trials:,} unskilled trials that vary {spread} would show a "
            f"Sharpe ratio of about {hurdle:.2f}, against its {curve.sharpe:.2f}."
        )
    if deflated >= CONFIDENCE:
        return rule.passes(summary, **facts)
    fix = f"{MORE_HISTORY} It should beat the luckiest try with {CONFIDENCE:.0%} confidence."
    return rule.warns(summary, fix, **facts)


def _variance_of_trials(evidence: Evidence) -> float | None:
    """Return the variance of the variants' per-bar Sharpe ratios, or None to use sampling noise."""
    trials = evidence.trials
    if trials.variants is None or evidence.moments is None:
        return None
    if len(sharpes := trials.variants.sharpes) < 2:
        return None
    variance = float(sharpes.var(ddof=1))
    # A few near-identical variants say nothing of how widely the earlier trials ranged.
    if trials.count > trials.searched and variance < 1 / (evidence.moments.bars - 1):
        return None
    return variance


@check(Category.STATISTICS)
def track_record(rule: CheckKind, evidence: Evidence) -> Check:
    curve, moments = _sound_returns(evidence)
    minimum = sharpe.minimum_track_record(moments, confidence=CONFIDENCE)
    cautious = sharpe.bars_needed(curve.excess, CONFIDENCE)
    facts = {"bars": moments.bars, "minimum_bars": minimum, "cautious_bars": cautious}
    if math.isinf(minimum):
        summary = f"Its Sharpe ratio is {curve.sharpe:.2f}, so no track record is long enough."
        return rule.warns(summary, "It must first earn more than cash, after costs.", **facts)

    def span(bars: float) -> str:
        return f"{math.ceil(bars):,} bars ({bars / curve.per_year:,.2f} years)"

    summary = (
        f"A Sharpe ratio of {curve.sharpe:.2f} takes {span(minimum)} to tell from zero with "
        f"{CONFIDENCE:.0%} confidence, and it has {span(moments.bars)}."
    )
    if moments.bars >= cautious:
        return rule.passes(summary, **facts)
    if moments.bars >= minimum:
        summary += f" Discounting outliers and autocorrelation, it takes {span(cautious)}."
    fix = f"Test it unchanged on about {math.ceil(cautious) - moments.bars:,} more bars."
    return rule.warns(summary, fix, **facts)


@check(Category.STATISTICS)
def bootstrap(rule: CheckKind, evidence: Evidence) -> Check:
    curve, moments = _sound_returns(evidence)
    if (found := intervals(curve.returns, curve.excess, seed=evidence.probing.seed)) is None:
        return rule.skips(TOO_SHORT)
    low, high = (bound * math.sqrt(curve.per_year) for bound in found.sharpe)
    least, most = found.total_return
    facts = {
        "sharpe": curve.sharpe,
        "sharpe_interval": [low, high],
        "total_return": curve.total_return,
        "total_return_interval": [least, most],
        "resamples": RESAMPLES,
        "block_length": block_length(moments.bars),
        "seed": evidence.probing.seed,
    }
    summary = (
        f"In 95% of {RESAMPLES:,} resamples of its history, the Sharpe ratio is between {low:.2f} "
        f"and {high:.2f}, and the total return between {_gain(least)} and {_gain(most)}."
    )
    if low > 0 and least > 0:
        return rule.passes(summary, **facts)
    return rule.warns(f"{summary} That does not rule out having no edge.", MORE_HISTORY, **facts)


@check(Category.STATISTICS)
def timing(rule: CheckKind, evidence: Evidence) -> Check:
    _, moments = _sound_returns(evidence)
    if (holdings := evidence.holdings) is None:
        return rule.skips(evidence.no_run)
    if moments.bars < FEWEST_BARS:
        return rule.skips(TOO_SHORT)
    held, moves = holdings.held[1:], holdings.moves[1:]  # nothing fills on the first bar
    if not held.any():
        return rule.skips("it never holds a position from one open to the next")
    steady = held.var(axis=0).sum() < STEADY**2 * (held**2).mean(axis=0).sum()
    if steady or not holdings.traded[2:].any():
        return rule.skips("it holds much the same throughout, so there is no timing to test")
    found = timing_test(held, moves, draw_shifts(len(held), evidence.probing.seed))
    facts = {"p_value": found.p_value, "real": found.real, "shifted": found.shifted.tolist()}
    summary = (
        f"Its returns before costs add up to {found.real:+,.1%}. Of {len(found.shifted)} copies of "
        f"its positions moved to other dates, {found.matched} did as well "
        f"(p = {found.p_value:.3f})."
    )
    if found.p_value <= 1 - CONFIDENCE:
        return rule.passes(summary, **facts)
    fix = "Compare it with simply holding its average position: its timing may add nothing."
    return rule.warns(summary, fix, **facts)


@check(Category.STATISTICS)
def overfitting(rule: CheckKind, evidence: Evidence) -> Check:
    _sound_returns(evidence)
    if (variants := evidence.trials.variants) is None:
        return rule.skips("it needs the returns of every variant, which verify_grid gathers")
    if (found := variants.overfitting) is None:
        return rule.skips(f"it needs two variants that finish, and {2 * SLICES} returns")
    reach = math.log(found.variants) + 1e-9
    counts, edges = np.histogram(found.logits, LOGIT_BINS, (-reach, reach))
    facts = {
        "probability": found.probability,
        "variants": found.variants,
        "splits": len(found.ranks),
        "logit_counts": counts.tolist(),
        "logit_edges": edges.tolist(),
    }
    summary = (
        f"The best of {found.variants:,} variants on half of the history ranks below the median "
        f"on the other half in {found.probability:.1%} of {len(found.ranks):,} splits (PBO). Noise "
        "gives 50%, give or take a lot; this asks whether the ranking lasts, not whether there is "
        "an edge."
    )
    if found.probability < 0.5:
        return rule.passes(summary, **facts)
    fix = (
        "Do not count on the winner beating its neighbours. Prefer parameters from the middle of "
        "a range that works, and test the tuning with walk_forward."
    )
    return rule.warns(summary, fix, **facts)


@check(Category.STATISTICS)
def trade_count(rule: CheckKind, evidence: Evidence) -> Check:
    curve, _ = _sound_returns(evidence)
    if evidence.result is None or evidence.holdings is None:
        return rule.skips(evidence.no_run)
    # Fifty symbols bought at one open are one decision.
    fills, bars = evidence.result.metrics.trade_count, int(evidence.holdings.traded.any(1).sum())
    facts = {"fills": fills, "trading_bars": bars}
    summary = f"It trades on {bars:,} of {len(curve.equity):,} bars, in {fills:,} fill"
    summary += "." if fills == 1 else "s."
    if bars >= FEWEST_TRADES:
        return rule.passes(summary, **facts)
    summary += f" With fewer than {FEWEST_TRADES} such bars, one or two can decide the result."
    return rule.warns(summary, MORE_HISTORY, **facts)


def percent(probability: float) -> str:
    """Rounded down, so that a near miss never reads as the threshold, nor anything as certain."""
    return f"{min(int(probability * 1000), 999) / 10:.1f}%"


def _gain(fraction: float) -> str:
    return f"{fraction:+,.1%}" if fraction < 1e6 else f"{100 * fraction:+.1e}%"
