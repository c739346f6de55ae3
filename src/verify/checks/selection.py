"""Could luck, a rising market, or a search among many tries have given this result?"""

import math
from statistics import median_low
from typing import Any

import numpy as np

from backtester.times import spell_time
from verify.checks.check import Category, Check, Rule
from verify.checks.evidence import Evidence
from verify.checks.statistics import CONFIDENCE, percent
from verify.curves.curve import Curve
from verify.statistics.sharpe import bars_needed, cautious_confidence, sharpe_ratios
from verify.statistics.superiority import superior_ability

MORE_HISTORY = "Test it on more history. Tuning it further only raises the number of trials."
SHOWN_SHARPES = 200


def selection(evidence: Evidence) -> Check:
    rule = Rule("selection", Category.STATISTICS, required=True)
    if evidence.unsound or (curve := evidence.curve) is None:
        return rule.skips(str(evidence.unsound))
    baseline, count = evidence.market, evidence.trials.count
    if baseline and baseline.exposure is not None and not baseline.exposure.any():
        fix = "Name a market that lasts with baseline=, or set start= to when its symbols trade."
        return rule.skips("the baseline never holds anything, so drift could pass for skill", fix)
    share = curve.share_of(baseline) if baseline else 0.0
    facts: dict[str, Any] = {"n_trials": count, "baseline_share": share, **_spread(evidence)}
    if not (own := curve.beyond(baseline)).any():
        return rule.fails(
            f"Its returns are those of holding {share:.0%} of the market, which takes no skill.",
            "Buy and hold instead, or find a rule that differs from that.",
            confidence=0.0,
            **facts,
        )
    single = cautious_confidence(own) or 0.0
    confidence, method, how = min(_confidences(evidence, single))
    rival = f"a steady {100 * share:.3g}% of the market" if share else "cash"
    summary = (
        f"The confidence that it beats {rival} is {percent(confidence)}{how}; "
        f"{CONFIDENCE:.0%} is needed."
    )
    facts |= {"probabilistic_sharpe": single, "confidence": confidence, "method": method}
    if confidence >= CONFIDENCE:
        return rule.passes(summary, **facts)
    if method == "seeds":
        fix = "Its seed was a lucky draw. Average many seeds inside the strategy."
    elif (cautious_confidence(curve.excess) or 0) ** count >= CONFIDENCE > single:
        fix = "It beats cash, but so did the market. Show that its timing or its picks add to that."
    elif curve.total_return <= 0:
        fix = "It must first make money after costs."
    elif method == "psr" and (bars := bars_needed(own, CONFIDENCE ** (1 / count))) < 100 * len(own):
        years = f"{bars / curve.per_year:.3g} years in all would do"
        fix = f"At this Sharpe ratio, {years}. Tuning it only raises the number of trials."
    else:
        fix = MORE_HISTORY
    return rule.fails(summary, fix, **facts)


def _confidences(evidence: Evidence, single: float) -> list[tuple[float, str, str]]:
    """By each method that applies, with its name and its words. The lowest decides."""
    count, variants, found = evidence.trials.count, evidence.trials.variants, []
    if variants and count > 1:
        p = superior_ability(variants.beyond, variants.winner, seed=evidence.probing.seed)
        rivals = f" as the best of {len(variants.params):,} variants" * (len(variants.params) > 1)
        how = f"{rivals}, by the SPA test"
        found.append((0.0 if p is None else 1 - p, "spa", how))
    unknown = count if not found or variants is None or len(variants.params) < count else 1
    if unknown > 1 or not found:
        how = f" as the best of {count:,} trials ({percent(single)} alone)" * (count > 1)
        found.append((single**count, "psr", how))
    if evidence.draws:
        typical = median_low([single, *(_confidence(d, evidence) for d in evidence.draws)])
        if typical < single:
            found.append((typical**unknown, "seeds", f" for the median of its {_seeds(evidence)}"))
    return found


def _confidence(curve: Curve | None, evidence: Evidence) -> float:
    return (curve and cautious_confidence(curve.beyond(evidence.market))) or 0.0


def _seeds(evidence: Evidence) -> str:
    return f"{len(evidence.draws) + 1} seeds"


def _spread(evidence: Evidence) -> dict[str, Any]:
    """The variants' annual Sharpe ratios in order, thinned to what a chart can show."""
    if (variants := evidence.trials.variants) is None or evidence.curve is None:
        return {}
    sharpes = np.sort(sharpe_ratios(variants.excess)) * math.sqrt(evidence.curve.per_year)
    shown = np.linspace(0, len(sharpes) - 1, min(len(sharpes), SHOWN_SHARPES)).round().astype(int)
    return {"variant_sharpes": sharpes[shown].round(4).tolist()}


def trial_count(evidence: Evidence) -> Check:
    rule, trials = Rule("trial_count", Category.STATISTICS), evidence.trials
    facts = {"n_trials": trials.count, "basis": trials.basis}
    ran = ""
    if trials.searched:
        facts |= {"searched": trials.searched, "crashed": trials.crashed}
        ran = f"Variants run: {trials.searched:,}"
        ran += f", of which {trials.crashed:,} crashed and still count" * bool(trials.crashed)
        ran += "; tested on later bars, they make one trial. " if evidence.walked_forward else ". "
    if trials.basis != "assumed":
        return rule.passes(f"{ran}Trials {trials.basis}: {trials.count:,}.", **facts)
    if trials.searched:
        return rule.warns(
            f"{ran}Earlier trials were not declared, so they are taken as none.",
            "Pass prior_trials= (--prior-trials), 0 if this is your first try on these bars, or "
            "keep a journal.",
            **facts,
        )
    return rule.warns(
        "The number of trials was not declared, so it is taken as one.",
        "Pass n_trials= (--n-trials): every variant that you tried on these bars counts. "
        "Or keep a journal, which counts them.",
        **facts,
    )


def holdout(evidence: Evidence) -> Check:
    rule, looks = Rule("holdout", Category.STATISTICS), evidence.trials.looks
    if evidence.holdout is None:
        return rule.skips("no final window was reserved")
    if evidence.unsound or (curve := evidence.since(evidence.holdout)) is None:
        return rule.skips(evidence.unsound or "the run ended before it")
    start = spell_time(evidence.data.index[evidence.holdout])
    confidence = (cautious_confidence(curve.excess) or 0.0) ** looks
    facts = {"start": start, "looks": looks, "confidence": confidence}
    facts |= {"total_return": curve.total_return, "sharpe": curve.sharpe}
    summary = f"In the holdout, from {start}, it returns {curve.total_return:+.1%}"
    if curve.total_return <= 0:
        fix = "The edge did not last. Another try on this window would not be out of sample."
        return rule.fails(f"{summary}.", fix, **facts)
    summary += f". The confidence that it beats cash there is {percent(confidence)}"
    summary += f", after {looks:,} looks at that window." if looks > 1 else "."
    if confidence >= CONFIDENCE:
        return rule.passes(summary, **facts)
    return rule.warns(summary, "Reserve a longer window, and look at it only once.", **facts)


def seeds(evidence: Evidence) -> Check:
    rule = Rule("seeds", Category.STATISTICS)
    if evidence.unsound or (curve := evidence.curve) is None:
        return rule.skips(str(evidence.unsound))
    if not evidence.draws:
        names = evidence.description.names if evidence.description else ()
        fix = "To see its spread, pass a class or function with a seed= parameter."
        hidden = any("seed" in name or name in ("default_rng", "Random") for name in names)
        return rule.skips("it was run with no other seed", fix * hidden)
    ran = [curve, *filter(None, evidence.draws)]
    sharpes, crashed = np.nan_to_num([c.sharpe for c in ran]), evidence.draws.count(None)
    middle, losing = float(np.median(sharpes)), sum(c.total_return <= 0 for c in ran)
    summary = (
        f"Over {_seeds(evidence)} its Sharpe ratio runs from {sharpes.min():.2f} to "
        f"{sharpes.max():.2f}, with a median of {middle:.2f}; this one has {curve.sharpe:.2f}."
    )
    summary += f" With {losing} of them it makes no money." * bool(losing)
    summary += f" With {crashed} it crashes." * bool(crashed)
    facts = {"sharpes": sharpes.tolist(), "median": middle, "crashed": crashed}
    if losing or crashed or curve.sharpe > 1.5 * middle:
        fix = "Expect the median, not this draw. Averaging many seeds narrows the spread."
        return rule.warns(summary, fix, **facts)
    return rule.passes(summary, **facts)


CHECKS = (selection, trial_count, holdout, seeds)
