"""What only an agent can get wrong. Other strategies' reports leave these out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from backtester.agents.masks.text import NAME
from backtester.agents.model import early_ending
from verify.checks import skill
from verify.checks.check import Category, Check, CheckKind, check
from verify.checks.evidence import Evidence
from verify.checks.statistics import CONFIDENCE, percent
from verify.curves.holdings import marks
from verify.statistics.sharpe import NORMAL, cautious_confidence

MOST_SYMBOLS = 5  # that a summary names


@check(Category.INTEGRITY, agents_only=True)
def turns(rule: CheckKind, evidence: Evidence) -> Check:
    recording = evidence.agent
    if recording is None or evidence.result is None:
        return rule.skips(evidence.no_run)
    if recording.cut_short:
        return rule.warns(
            f"It ran out of tool calls in {recording.cut_short:,} of {recording.turns:,} turns.",
            "Find the loop, or raise max_tool_calls=.",
            cut_short=recording.cut_short,
        )
    return rule.passes(f"It ended each of {recording.turns:,} turns within its bounds.")


@check(Category.INTEGRITY, agents_only=True, skipped="its model refused to answer")
def model_refusals(rule: CheckKind, evidence: Evidence) -> Check:
    fix = "Read those replies in report.cassette. Reword the prompt, or choose another model."
    return _early_endings(rule, evidence, "refused", "were refusals", fix)


@check(Category.INTEGRITY, agents_only=True, skipped="its model's replies were cut off")
def model_truncation(rule: CheckKind, evidence: Evidence) -> Check:
    fix = "Raise the model's limit on tokens, such as max_tokens, or shorten what it is sent."
    return _early_endings(rule, evidence, "truncated", "were cut off at a token limit", fix)


@check(Category.INTEGRITY, agents_only=True, skipped="it asked for symbols that it was not given")
def own_symbols(rule: CheckKind, evidence: Evidence) -> Check:
    asked = evidence.agent.misses.symbols if evidence.agent else set()
    if not asked:
        return rule.passes("It asked only for symbols of the run.")
    absent = sorted(symbol[:20] for symbol in asked if NAME not in symbol)
    causes, fixes = [], []
    if len(absent) < len(asked):
        causes.append("real tickers, which the masks hide")
        fixes.append(
            "Let it take its symbols from the tools, or show the names with Masks(names=False) "
            "(--keep-names), which still hides the dates."
        )
    if absent:
        names = ", ".join(map(repr, absent[:MOST_SYMBOLS]))
        more = f" and {len(absent) - MOST_SYMBOLS} more" * (len(absent) > MOST_SYMBOLS)
        causes.append(f"{names}{more}, of which there are no bars")
        fixes.append(
            "Give bars for every symbol on its watchlist. Name a table that has no symbol column "
            "with symbol= (--symbol)."
        )
    problem = f"it asked for {', and for '.join(causes)}"
    return _hindered(rule, evidence, problem, " ".join(fixes), absent=absent[:MOST_SYMBOLS])


@check(Category.INTEGRITY, agents_only=True, skipped="it asked for dates outside the run")
def own_dates(rule: CheckKind, evidence: Evidence) -> Check:
    misses = evidence.agent.misses if evidence.agent else None
    if not misses or not (calls := misses.later_dates + misses.hidden_dates):
        return rule.passes("It asked only for dates that the run could give.")
    what = "had a real date, which the masks hide"
    if misses.later_dates > misses.hidden_dates:
        what = "asked for bars from after the simulated day, and got none"
    fix = (
        "Its dates come from its code, its prompt or its model's idea of today. Let it work them "
        "out from the broker's clock, or leave them out of its calls."
    )
    return _hindered(rule, evidence, f"{calls:,} of its calls {what}", fix, calls=calls)


def _early_endings(rule: CheckKind, evidence: Evidence, ending: str, what: str, fix: str) -> Check:
    cassette = evidence.agent.cassette if evidence.agent else None
    turns = [*cassette.turns, cassette.unfinished] if cassette else []
    replies = [call["reply"] for calls in turns for call in calls if call["kind"] == "model"]
    if not replies:
        return rule.skips("no reply of a model was recorded")
    if not (count := sum(early_ending(reply) == ending for reply in replies)):
        return rule.passes(f"None of its model's {len(replies):,} replies {what}.")
    problem = f"{count:,} of its model's {len(replies):,} replies {what}"
    return _hindered(rule, evidence, problem, fix, replies=count)


def _hindered(rule: CheckKind, evidence: Evidence, problem: str, fix: str, **facts: Any) -> Check:
    """Warn of what hindered the agent. If it never traded, that is the reason for its verdict."""
    if evidence.result is None or evidence.result.metrics.trade_count:
        return rule.warns(f"{problem[0].upper()}{problem[1:]}.", fix, **facts)
    return replace(rule.skips(f"it made no trade, and {problem}", fix, **facts), required=True)


@check(Category.INTEGRITY, agents_only=True, skipped="the sandbox denied its model calls")
def model_requests(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.agent is None or not evidence.agent.sandbox:
        return rule.skips("it did not run in the sandbox")
    turns = evidence.agent.cassette.turns[: evidence.agent.turns]
    replies = [call["reply"] for calls in turns for call in calls if call["kind"] == "model"]
    if not (failed := [reply for reply in replies if reply.get("status") != 200]):
        return rule.passes(f"None of its {len(replies):,} model calls was denied or failed.")
    first = failed[0].get("denied") or f"status {failed[0].get('status')} from the provider"
    problem = f"{len(failed):,} of its {len(replies):,} model calls were denied, first for {first}"
    fix = (
        "Read those calls in report.cassette. docs/guides/sandbox.md lists what a request may hold."
    )
    return _hindered(rule, evidence, problem, fix, calls=len(failed))


@check(
    Category.STATISTICS,
    agents_only=True,
    failed="it shows no edge beyond holding the symbols that it names",
)
def named_symbols(rule: CheckKind, evidence: Evidence) -> Check:
    """A winner that was typed in shows as alpha. So what each symbol earned on average is free."""
    named = evidence.agent.text.symbols if evidence.agent else ()
    curve, holdings = evidence.curve, evidence.holdings
    if not named or len(evidence.data.symbols) == 1:
        return rule.skips("it was not seen to name one of several symbols")
    if curve is None or holdings is None or evidence.market is None or evidence.unsound:
        return rule.skips(str(evidence.unsound))
    opens, closes = (each[holdings.first :][: len(curve.equity)] for each in marks(evidence.data))
    # The moves are from open to open, and allow for splits and dividends.
    growth = (1 + holdings.moves[:-1]) * (closes / opens)[1:] / (closes / opens)[:-1]
    usual = holdings.weights.mean(axis=0) * np.isin(evidence.data.symbols, named)
    cost = float(((growth - 1) @ usual).mean() - usual.sum() * evidence.market.returns.mean())
    timed = replace(curve, equity=np.cumprod([1, *(1 + curve.returns - max(cost, 0))]))
    start = evidence.first_judged
    level = skill.confidence(evidence, skill.score(evidence, timed, evidence.market, start)).level
    summary = (
        f"It names {', '.join(named[:MOST_SYMBOLS])}. Without what those earned on average "
        f"over the market, the confidence that it has alpha is {percent(level)}."
    )
    if level >= CONFIDENCE:
        return rule.passes(summary, confidence=level)
    fix = "Let it choose its symbols from the tools, or give it bars for only those that it names."
    return rule.fails(summary, fix, confidence=level)


@check(
    Category.STATISTICS,
    agents_only=True,
    failed="its edge exists only on dates that its model may remember",
)
def memorisation(rule: CheckKind, evidence: Evidence) -> Check:
    recording = evidence.agent
    if recording is None or recording.earlier is None:
        return rule.skips("there are no bars on both sides of a model_cutoff")
    if evidence.curve is None or evidence.leak:
        return rule.skips(str(evidence.unsound))
    (before, market), after = recording.earlier, evidence.curve
    early, late = (
        cautious_confidence(curve.beyond(baseline)) or 0.0
        for curve, baseline in ((before, market), (after, evidence.baseline))
    )
    was, now = (0.0 if math.isnan(curve.sharpe) else curve.sharpe for curve in (before, after))
    error = math.sqrt(sum(c.per_year / max(len(c.returns), 1) for c in (before, after)))
    has_fallen = NORMAL.cdf((was - now) / error) >= CONFIDENCE
    summary = f"Its Sharpe ratio is {was:.2f} up to its model's cutoff, and {now:.2f} after it."
    facts = {"sharpe_before": was, "sharpe_after": now, "return_before": before.total_return}
    if early < CONFIDENCE or (late >= CONFIDENCE and not has_fallen):
        return rule.passes(summary, **facts)
    fix = "Count on the later figure alone. compare_masks shows what it owes to names and dates."
    if has_fallen and late < CONFIDENCE:
        summary += " Its edge exists only on dates that the model may remember."
        return rule.fails(summary, fix, **facts)
    doubt = "a fall beyond chance" if has_fallen else "too little to show that the edge lasts"
    return rule.warns(f"{summary} That is {doubt}.", fix, **facts)
