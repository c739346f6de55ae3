"""Could luck, a rising market, or a search among many tries have given this result?"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from backtester.core.times import format_time
from verify.checks import skill
from verify.checks.check import Category, Check, CheckKind, check
from verify.checks.evidence import Evidence
from verify.checks.statistics import CONFIDENCE, percent
from verify.curves.curve import Curve
from verify.statistics.sharpe import NORMAL, bars_needed, cautious_confidence

MORE_HISTORY = "Test it on more history. Tuning it further only raises the number of trials."
WITHOUT_DATES = "Show an edge that does not rest on particular dates, or vouch for them."
LEAST_KEPT = 0.5  # of its growth, once the faults are priced
SHOWN_SHARPES = 200


@check(
    Category.STATISTICS,
    required=True,
    failed="it shows no edge that luck could not explain",
    skipped="its returns are too few or too flat to tell from luck",
)
def selection(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.unsound or evidence.curve is None:
        return rule.skips(str(evidence.unsound))
    market, count, start = evidence.market, skill.trials_priced(evidence), evidence.first_judged
    if market and market.stays_in_cash:
        fix = "Name a market that lasts with baseline=, or set start= to when its symbols trade."
        return rule.skips("the baseline never holds anything, so drift could pass for skill", fix)
    if (curve := evidence.since(start)) is None:
        return rule.skips("no bar is left after the last typed date", WITHOUT_DATES)
    beside = market and evidence.since(start, market)
    beta, own = curve.beta_to(beside) if beside else 0.0, curve.beyond(beside)
    facts: dict[str, Any] = {"n_trials": count, "beta": beta, **_spread(evidence)}
    is_cut = start > evidence.first_scored
    opening = f"From {format_time(curve.index[1])} on, its" if is_cut else "Its"
    if not own.any():
        return rule.fails(
            f"{opening} returns are those of holding {beta:.0%} of the market, "
            "which takes no skill.",
            WITHOUT_DATES
            if is_cut
            else "Buy and hold instead, or find a rule that differs from that.",
            confidence=0.0,
            **facts,
        )
    score = skill.run_score(evidence, start)
    single, (level, method, how) = NORMAL.cdf(score), skill.confidence(evidence, score)
    rival = f"a steady {100 * beta:.3g}% of the market" if beta else "cash"
    summary = (
        f"{opening} alpha over {rival} is real with a confidence of {percent(level)}{how}; "
        f"{CONFIDENCE:.0%} is needed."
    )
    facts |= {"probabilistic_sharpe": single, "confidence": level, "method": method}
    if level >= CONFIDENCE:
        return rule.passes(summary, **facts)
    if method == "seeds":
        fix = "Its seed was a lucky draw. Average many seeds inside the strategy."
    elif evidence.trials.basis == "assumed" and single**evidence.trials.count >= CONFIDENCE:
        fix = f"Say how many variants you tried. {_how_to_declare(evidence)}"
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


@check(Category.STATISTICS, failed="its edge does not survive the faults in its bars")
def priced(rule: CheckKind, evidence: Evidence) -> Check:
    start = evidence.first_judged
    if evidence.unsound or evidence.curve is None or evidence.result is None:
        return rule.skips(evidence.unsound or evidence.no_run)
    if evidence.findings is None:
        return rule.skips("it could not be run again")
    if evidence.curve.total_return <= 0:
        return rule.skips("it has no profit to lose")
    if (found := evidence.priced) is None:
        return rule.passes("The bars show no fault that would change its result.")

    def row(name: str, how: str, curve: Curve, market: Curve | None) -> dict[str, Any]:
        score = min(skill.score(evidence, curve, market, start), skill.run_score(evidence, start))
        level = skill.confidence(evidence, score).level
        figures = {"total_return": curve.total_return, "sharpe": curve.sharpe, "confidence": level}
        return {"name": name, "how": how, **figures}

    runs = [row("as run", "", evidence.curve, evidence.market)]
    runs += [row(f.name, f.how, f.curve, f.market) for f in found.faults]
    if len(found.faults) > 1:
        runs.append(row("all faults", "", found.curve, found.market))
    # Faults can offset each other, so the edge must survive each alone too.
    first, last, least = runs[0], runs[-1], min(run["confidence"] for run in runs)
    summary = (
        f"It returns {first['total_return']:+,.1%} as run, and {last['total_return']:+,.1%} after "
        f"{' and '.join(fault.how for fault in found.faults)}. The confidence in its alpha is then "
        f"{percent(least)}; {CONFIDENCE:.0%} is needed."
    )
    # A z-score ignores scale, so it could stay high although most of the profit is gone.
    is_sliver = 1 + last["total_return"] <= (1 + first["total_return"]) ** LEAST_KEPT
    if least >= CONFIDENCE and not is_sliver:
        return rule.passes(summary, runs=runs)
    if least >= CONFIDENCE:
        summary += " But most of the growth that it shows is gone."
    worst = min(found.faults, key=lambda fault: fault.curve.total_return)
    # An edge that was not there to begin with is no fault of the bars.
    outcome = rule.fails if first["confidence"] >= CONFIDENCE else rule.warns
    return outcome(summary, worst.fix, runs=runs)


@check(
    Category.STATISTICS,
    failed="the same code does about as well on markets that nothing can predict",
    skipped="it could not be rerun on shuffled markets",
)
def shuffled_markets(rule: CheckKind, evidence: Evidence) -> Check:
    start = evidence.first_judged
    if not evidence.can_be_shuffled and evidence.shuffles is None:
        return rule.skips("it cannot be rerun, so its alpha was also tested against its past beta")
    if (shuffles := evidence.shuffles) is None:
        return rule.skips("only a run that passes every other check is rerun on them")
    rule = replace(rule, required=True)
    if (null := shuffles.nulls.get(start)) is None:
        return rule.skips(
            f"it crashes on most shuffled markets, with {shuffles.last_error}",
            "Make it run on other prices.",
        )
    score = skill.priced_score(evidence, start)
    level = skill.confidence(evidence, skill.final_score(evidence, start)).level
    facts = {"score": score, "scores": null.scores, "confidence": level}
    summary = (
        f"Its alpha has a z-score of {score:.1f}. On {len(null.scores)} markets of the same bars "
        f"in a random order, the code scores {null.centre:.1f}, give or take {null.spread:.1f}. "
        + f"Of that, {null.allowance:.1f} allows for price levels. " * bool(null.allowance)
        + f"That leaves a confidence of {percent(level)}; {CONFIDENCE:.0%} is needed."
    )
    if evidence.agent and evidence.agent.calls_model:
        summary += " Its edge outlasts canned replies in place of its model, so those were used."
    if level >= CONFIDENCE:
        return rule.passes(summary, **facts)
    fix = MORE_HISTORY
    if null.centre > 1:
        why = "A rule that buys more after a fall does so on any market that happens to recover."
        if shuffles.reads_levels:
            why = "It reads the level of prices, which a chart or an adjustment gives in hindsight."
        elif len(evidence.data.by_symbol) > 1 and not shuffles.without_alpha:
            why = (
                "What a symbol earned on average can be hindsight, so it counts only for code that "
                "treats all names alike, in a universe that has its delistings."
            )
        fix = f"It earns much of that where nothing can be predicted. {why}"
    return rule.fails(summary, fix, **facts)


def _spread(evidence: Evidence) -> dict[str, Any]:
    """The variants' annual Sharpe ratios in order, thinned to what a chart can show."""
    if (variants := evidence.trials.variants) is None or evidence.curve is None:
        return {}
    sharpes = np.sort(variants.sharpes) * math.sqrt(evidence.curve.per_year)
    shown = np.linspace(0, len(sharpes) - 1, min(len(sharpes), SHOWN_SHARPES)).round().astype(int)
    return {"variant_sharpes": sharpes[shown].round(4).tolist()}


@check(Category.STATISTICS)
def trial_count(rule: CheckKind, evidence: Evidence) -> Check:
    trials = evidence.trials
    facts: dict[str, Any] = {"n_trials": trials.count, "basis": trials.basis}
    ran = turn = ""
    if trials.searched:
        facts |= {"searched": trials.searched, "crashed": trials.crashed}
        ran = f"Variants run: {trials.searched:,}"
        ran += f", of which {trials.crashed:,} crashed and still count" * bool(trials.crashed)
        ran += "; tested on later bars, they make one trial. " if evidence.walked_forward else ". "
    if evidence.own_trials > 1:
        facts["inside"] = evidence.own_trials
        ran += f"The code itself tries {evidence.own_trials:,} variants, which are counted. "
    if not evidence.unsound:
        most = facts["most_trials"] = skill.most_trials(evidence)
        turn = f" Its alpha would pass with up to {most:,} trial{'s' * (most > 1)}."
        turn = turn if most else " Its alpha would not pass even as the only trial."
    if trials.basis != "assumed":
        return rule.passes(f"{ran}Trials {trials.basis}: {trials.count:,}.{turn}", **facts)
    which = "Earlier trials were" if trials.searched else "The number of trials was"
    summary = f"{ran}{which} not declared, so {skill.trials_priced(evidence):,} are assumed.{turn}"
    return rule.warns(summary, _how_to_declare(evidence), **facts)


def _how_to_declare(evidence: Evidence) -> str:
    if evidence.trials.searched:
        return (
            "Pass prior_trials= (--prior-trials), 0 if this is your first try on these bars, or "
            "keep a journal."
        )
    return (
        "Pass n_trials= (--n-trials): every variant that you tried counts, on these bars or on "
        "other markets and windows. Or keep a journal, which counts them."
    )


@check(Category.STATISTICS, failed="it makes no money in the window that was held out")
def holdout(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.holdout is None:
        return rule.skips("no final window was reserved")
    bar = skill.window_starts(evidence)[-1]
    looks = skill.trials_priced(evidence, evidence.trials.looks)
    if evidence.unsound or (curve := evidence.since(bar)) is None:
        return rule.skips(evidence.unsound or "none of its bars can be judged")
    start = format_time(evidence.data.index[bar])
    confidence = NORMAL.cdf(skill.final_score(evidence, bar)) ** looks
    facts = {"start": start, "looks": looks, "confidence": confidence}
    facts |= {"total_return": curve.total_return, "sharpe": curve.sharpe}
    summary = f"In the holdout, from {start}, it returns {curve.total_return:+.1%}"
    if curve.total_return <= 0:
        fix = "The edge did not last. Another try on this window would not be out of sample."
        return rule.fails(f"{summary}.", fix, **facts)
    summary += f". The confidence that it has alpha there is {percent(confidence)}"
    summary += f", after {looks:,} looks at that window." if looks > 1 else "."
    if confidence >= CONFIDENCE:
        return rule.passes(summary, **facts)
    fix = "Reserve a longer window, and look at it only once."
    if evidence.trials.basis == "assumed":
        fix = f"The number of looks is assumed. {_how_to_declare(evidence)}"
    return rule.warns(summary, fix, **facts)


@check(Category.STATISTICS)
def seeds(rule: CheckKind, evidence: Evidence) -> Check:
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
        f"Over {len(evidence.draws) + 1} seeds its Sharpe ratio runs from {sharpes.min():.2f} to "
        f"{sharpes.max():.2f}, with a median of {middle:.2f}; this one has {curve.sharpe:.2f}."
    )
    summary += f" With {losing} of them it makes no money." * bool(losing)
    summary += f" With {crashed} it crashes." * bool(crashed)
    facts = {"sharpes": sharpes.tolist(), "median": middle, "crashed": crashed}
    if losing or crashed or curve.sharpe > 1.5 * middle:
        fix = "Expect the median, not this draw. Averaging many seeds narrows the spread."
        return rule.warns(summary, fix, **facts)
    return rule.passes(summary, **facts)
