"""How sure one can be that a run has alpha, given the number of tries behind it.

A score is the cautious z-score of the returns that the market does not explain.
"""

import math
from statistics import median_low
from typing import NamedTuple

import numpy as np

from backtester.data.bar_table import Floats
from verify.checks.evidence import Evidence
from verify.checks.statistics import CONFIDENCE, percent
from verify.curves.curve import Curve
from verify.pricing.terms import Priced, PricedFault
from verify.statistics.sharpe import NORMAL, cautious_score

UNDECLARED_TRIALS = 1_000
MOST_SHUFFLES = 80
MOST_TRIALS = 10**9  # the cap on the count that `most_trials` reports


class Confidence(NamedTuple):
    level: float
    method: str
    how: str  # the method in words, to follow the level in a sentence


def trials_priced(evidence: Evidence, count: int | None = None) -> int:
    """Return the number of trials, or `count`, raised to UNDECLARED_TRIALS if none was declared."""
    count = evidence.trials.count if count is None else count
    return max(count, UNDECLARED_TRIALS) if evidence.trials.basis == "assumed" else count


def window_starts(evidence: Evidence) -> list[int]:
    """Return the first bar of all that is judged, and that of the holdout if it is later."""
    first = evidence.first_judged
    return sorted({first, max(evidence.holdout or 0, first)})


def alpha_returns(
    evidence: Evidence, curve: Curve | None, market: Curve | None, start: int
) -> Floats:
    """Return the curve's returns from this bar on, less what the market explains."""
    own = curve and evidence.since(start, curve)
    return own.beyond(market and evidence.since(start, market)) if own else np.zeros(0)


def score(evidence: Evidence, curve: Curve | None, market: Curve | None, start: int) -> float:
    """Return the score from the bar `start` on. Too few returns, or flat ones, score zero."""
    found = cautious_score(alpha_returns(evidence, curve, market, start)) or 0.0
    if evidence.can_be_shuffled:
        return found
    own, beside = (each and evidence.since(start, each) for each in (curve, market))
    if own and beside:
        # It cannot be rerun on shuffled markets, which is what exposes a rule that buys dips.
        return min(found, cautious_score(own.beyond_past_beta(beside)) or 0.0)
    return found


def run_score(evidence: Evidence, start: int) -> float:
    if start not in (known := evidence.run_scores):
        known[start] = score(evidence, evidence.curve, evidence.market, start)
    return known[start]


def priced_score(evidence: Evidence, start: int) -> float:
    """Return the lowest of the scores as run, with each fault priced in, and with all of them."""
    priced = evidence.priced
    runs: list[PricedFault | Priced] = [*priced.faults, priced] if priced else []
    scores = (score(evidence, run.curve, run.market, start) for run in runs)
    return min([run_score(evidence, start), *scores])


def final_score(evidence: Evidence, start: int) -> float:
    """Return the priced score, lowered by what the code also scores on shuffled markets."""
    found = priced_score(evidence, start)
    null = evidence.shuffles and evidence.shuffles.nulls.get(start)
    return min(found, null.corrected(found)) if null else found


def passes(evidence: Evidence, found: float, start: int) -> bool:
    """Whether this score passes in the window from `start`: the whole run, or the holdout."""
    if start == evidence.first_judged:
        return confidence(evidence, found).level >= CONFIDENCE
    return NORMAL.cdf(found) ** trials_priced(evidence, evidence.trials.looks) >= CONFIDENCE


def confidence(evidence: Evidence, found: float) -> Confidence:
    """Turn a score into a confidence that allows for the trials, by the strictest method."""
    count, variants = trials_priced(evidence), evidence.trials.variants
    start, single, methods = evidence.first_judged, NORMAL.cdf(found), []
    handicap = run_score(evidence, start) - found
    if variants and count > 1:
        p = evidence.superior_ability.p_value(handicap)
        rivals = f" as the best of {len(variants.params):,} variants" * (len(variants.params) > 1)
        methods.append(Confidence(0.0 if p is None else 1 - p, "spa", f"{rivals}, by the SPA test"))
    unknown = count if not methods or variants is None or len(variants.params) < count else 1
    if unknown > 1 or not methods:
        how = f" as the best of {count:,} trials ({percent(single)} alone)" * (count > 1)
        methods.append(Confidence(single**count, "psr", how))
    if (typical := _typical_seed(evidence, found)) < found:
        how = f" for the median of its {len(evidence.draws) + 1} seeds"
        methods.append(Confidence(NORMAL.cdf(typical) ** unknown, "seeds", how))
    return min(methods)


def most_trials(evidence: Evidence) -> int:
    """Return the largest count of trials at which its alpha would pass. Zero if there is none."""
    start, count = evidence.first_judged, trials_priced(evidence)
    found = priced_score(evidence, start)
    if null := evidence.shuffles and evidence.shuffles.nulls.get(start):
        # a close call would get the most shuffles, so assume them
        found = min(found, null.corrected(found, MOST_SHUFFLES))
    doubt = NORMAL.cdf(-min(found, _typical_seed(evidence, found)))
    if doubt >= 1 - CONFIDENCE:
        return 0
    most = int(min(math.log(CONFIDENCE) / math.log1p(-max(doubt, 1e-300)), MOST_TRIALS))
    # The SPA test allows for variants that are alike, so it can differ at the count that was run.
    has_passed = passes(evidence, final_score(evidence, start), start)
    return max(most, count) if has_passed else min(most, count - 1)


def _typical_seed(evidence: Evidence, found: float) -> float:
    """The median over seeds, lowered by as much as `found` is below the run's own score."""
    if not evidence.draws:
        return found
    start = evidence.first_judged
    own = run_score(evidence, start)
    draws = [score(evidence, draw, evidence.market, start) for draw in evidence.draws]
    return median_low([own, *draws]) - (own - found)
