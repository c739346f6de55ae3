"""Do its decisions depend on something that cannot be checked, and what is taken on trust?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from verify.checks.check import Category, Check, CheckKind, check
from verify.checks.evidence import Evidence
from verify.checks.skill import UNDECLARED_TRIALS

USUAL_HISTORY = 250  # bars, which people fetch for live trading without a thought
NOT_RERUN = "it was not rerun on edited tables"


@check(Category.LOOKAHEAD, skipped="it depends on a column whose origin cannot be checked")
def extra_columns(rule: CheckKind, evidence: Evidence) -> Check:
    if (found := evidence.dependencies) is None:
        return rule.skips(NOT_RERUN)
    if unknown := [name for name in found.columns if name not in evidence.vouched.columns]:
        return replace(rule, required=True).skips(
            f"its decisions depend on the column{'s' * (len(unknown) > 1)} {_listed(unknown)}, "
            "and nothing shows when those values were computed or from what",
            "Compute them inside the strategy, where they are probed. If each value was on record "
            f"when its bar closed, answer for it with vouch={unknown!r} (--vouch).",
            columns=unknown,
        )
    if found.columns:
        summary = f"Its decisions depend on {_listed(found.columns)}, for which you vouched."
        return rule.passes(summary, columns=found.columns)
    return rule.passes("No decision depends on an extra column.", columns=[])


@check(Category.LOOKAHEAD, skipped="it names dates that it is judged on")
def typed_dates(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.agent and (evidence.agent.sandbox or not evidence.agent.is_outside):
        return _dates_in_text(rule, evidence.agent.text.dates, evidence.vouched.dates)
    if (found := evidence.dependencies) is None:
        return rule.skips(NOT_RERUN)
    if found.typed_until is None:
        return rule.passes("It decides the same when the calendar is moved on by 28 years.")
    until = evidence.when(found.typed_until)
    summary = f"Its decisions up to {until} depend on particular dates"
    if found.has_many_seasons:
        summary = "All its positions follow a table of more than two seasons in each cycle"
    if evidence.vouched.dates:
        return rule.passes(f"{summary}, for which you vouched.", until=until)
    return rule.warns(
        f"{summary}, which may be hindsight. Those bars do not count toward a pass.",
        "Derive them from the bars. If they are a schedule that was published in advance, answer "
        'for it with vouch=["dates"] (--vouch).',
        until=until,
    )


def _dates_in_text(rule: CheckKind, dates: tuple[str, ...], is_vouched: bool) -> Check:
    if not dates:
        return rule.passes("It names no date among the bars that are judged.")
    if is_vouched:
        return rule.passes(f"It names {_listed(dates)}, for which you vouched.")
    return replace(rule, required=True).skips(
        f"it names {_listed(dates)}, which may be hindsight",
        "Take them out, or judge only later bars. If they are a schedule that was published in "
        'advance, answer for it with vouch=["dates"] (--vouch).',
        dates=dates[:20],
    )


@check(Category.INTEGRITY)
def history(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.dependencies is None or evidence.description is None:
        return rule.skips(NOT_RERUN)
    bars, is_whole = needed = evidence.dependencies.history
    fix = "Trade it through the approval's next_orders, which refuses a shorter table."
    if is_whole:
        start = evidence.when(int(evidence.data.timeline[0]))
        summary = f"It needs all its bars of history, from {start} on, to decide as it did here."
        return rule.warns(summary, fix, **needed._asdict())
    summary = f"It needs {bars:,} bar{'s' * (bars > 1)} of history to decide as it did here"
    if bars > max(sum(evidence.description.numbers) + 2, USUAL_HISTORY):
        summary += ", which is more than the windows in its code add up to."
        return rule.warns(summary, fix, **needed._asdict())
    return rule.passes(f"{summary}.", **needed._asdict())


def _listed(names: "list[str] | tuple[str, ...]") -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


class Assumption(NamedTuple):
    kind: str
    summary: str


def assumptions_of(evidence: Evidence) -> list[Assumption]:
    """List what the verdict takes on the user's word, and what no test of the past can see.

    The list is empty for a run that did not finish or that looks ahead.
    """
    if evidence.curve is None or evidence.leak:
        return []
    return [
        *_vouched(evidence),
        *_of_an_agent(evidence),
        *_counted(evidence),
        *_of_the_sample(evidence),
    ]


def _vouched(evidence: Evidence) -> Iterator[Assumption]:
    vouched, found = evidence.vouched, evidence.dependencies
    for name in found.columns if found else ():
        if name in vouched.columns:
            known = f"Each value in the column {name!r} was known when its bar closed."
            yield Assumption("columns", known)
    in_text = evidence.agent and evidence.agent.text.dates
    if (in_text or (found and found.typed_until is not None)) and vouched.dates:
        yield Assumption("dates", "The dates typed into the code were published in advance.")
    if vouched.spread:
        size = (
            "covered by the costs" if vouched.spread_bps is None else f"{vouched.spread_bps:g} bps"
        )
        yield Assumption("spread", f"The real spread is {size}, whatever the bars suggest.")
    for name in evidence.result.settings.tables if evidence.result else ():
        public = f"Each row of the table {name!r} could have been had at the time that it states."
        yield Assumption("tables", public)
    if (cutoff := evidence.probing.trained_until) is not None:
        # With no language model, a cutoff is only the user's word for when the rule was fitted.
        kind = "model_cutoff" if evidence.agent and evidence.agent.calls_model else "trained_until"
        yield Assumption(kind, f"Its models saw nothing from after {cutoff.date()}.")


def _of_an_agent(evidence: Evidence) -> Iterator[Assumption]:
    if (agent := evidence.agent) is None:
        return
    if agent.can_be_rerun:
        hindsight = "a list of lucky turns, which a search of their text would miss"
    elif evidence.shuffles:
        hindsight = "lucky turns, or price levels in a prompt. Its model saw no shuffled market"
    else:
        hindsight = "lucky turns or price levels. It was not rerun on shuffled markets"
    yield Assumption("hindsight", f"Its code and prompts hold no hindsight, such as {hindsight}.")
    cutoff = evidence.probing.trained_until
    if evidence.probing.model_files and agent.calls_model and cutoff is not None:
        yield Assumption("trained_until", f"Its model files saw nothing after {cutoff.date()}.")
    if not agent.sandbox:
        return
    if models := agent.terms["sandbox"]["models"]:
        answered = f"The replies came from {', '.join(models)}, and from nothing that it looked up."
        yield Assumption("model", answered)
    yield Assumption("packages", "Its interpreter and installed packages hold no later prices.")
    if agent.replayed:
        kept = f"The {agent.replayed:,} turns from its cassette are as the sandbox recorded them."
        yield Assumption("cassette", kept)


def _counted(evidence: Evidence) -> Iterator[Assumption]:
    trials = evidence.trials
    summary = {
        "assumed": f"No more than {max(trials.count, UNDECLARED_TRIALS):,} variants were tried.",
        "declared": f"The number of variants tried is {trials.count:,}, as declared.",
        "journalled": "Every variant that was tried is in the journal.",
    }
    yield Assumption("trials", summary[trials.basis])


def _of_the_sample(evidence: Evidence) -> Iterator[Assumption]:
    if evidence.foreign:
        yield Assumption("curve", "The curve is free of look-ahead, and net of real costs.")
    if evidence.result and evidence.result.settings.baseline:
        yield Assumption("baseline", "The baseline that you named is the market that it trades.")
    if evidence.shuffles and evidence.shuffles.picks_by_name:
        picks = "It picks symbols by name, so what they earned on average is not counted as skill."
        yield Assumption("symbols", picks)
    if evidence.curve and (profit := evidence.curve.total_return) > 0:
        yield Assumption(
            "sample",
            "It has no rare, large loss that these bars happen to miss. A single loss of "
            f"{profit / (1 + profit):.1%} of the account would cancel its whole profit.",
        )
