"""Gather the evidence for a verdict: run a strategy, probe it, and rerun it with changes."""

from dataclasses import replace
from time import monotonic

import numpy as np

from backtester import OrderError, UsageError
from verify.assumptions.finding import find_dependencies
from verify.checks.evidence import Evidence
from verify.curves.difference import explain_gap
from verify.curves.replay import DecisionReplayer, point_in_time, replay
from verify.feeding.feed import feed
from verify.probing.explain import explain
from verify.probing.prober import probe
from verify.subjects.crash import Crash
from verify.subjects.decisions import Orders
from verify.subjects.output import Output
from verify.subjects.runner import Runner
from verify.subjects.subject import TradingSubject
from verify.tables.availability import PublishedLate
from verify.tables.edits import Probe, Truncation
from verify.verification.pricing import price_faults
from verify.verification.request import Request

SEED_NAMES = ("seed", "random_state", "random_seed", "rng_seed")
MOST_SEEDS = 10_000
REPLAY_SECONDS = 60


def gather(subject: TradingSubject, request: Request, probes: bool = True) -> Evidence:
    """Without `probes`, the strategy is run only once, which gives a result but no verdict."""
    with Runner(subject, request.data.bar_table, request.probing) as runner:
        evidence = _observe(runner, subject, request, probes)
    accesses, isolated = tuple(runner.accesses), runner.process_per_call
    return replace(evidence, subject=subject, accesses=accesses, process_per_call=isolated)


def _observe(runner: Runner, subject: TradingSubject, request: Request, probes: bool) -> Evidence:
    data, settings = request.data, subject.settings
    loaded = runner.describe(identify=True)
    evidence = replace(request.evidence(), keys=loaded.keys, description=loaded.description)
    if (description := loaded.description) is None:
        return replace(evidence, crash=loaded.crash)
    reply = runner.real(settings.first_bar(data)) if probes else runner.once()
    if (real := reply.output) is None or (decisions := real.decisions) is None:
        return replace(evidence, crash=reply.crash)
    try:
        result = replay(decisions, data, settings, subject.source.name)
    except OrderError as error:
        return replace(evidence, crash=replace(Crash.of(error), where=None))
    reported = decisions.reported
    evidence = replace(evidence, result=result, not_rerun=subject.source.stale, reported=reported)
    if subject.source.stale or not probes:
        return evidence
    fed = feed(runner, subject, real, data)
    evidence = replace(evidence, fed=fed)
    findings, curve = (fed and fed.findings) or probe(runner, real), evidence.curve
    assert curve is not None
    if findings.witness is not None:
        leak = explain(runner, real, findings.witness)
        wanted = request.options["price_leak"] or (reported and _is_quick_to_replay(runner, real))
        honest = point_in_time(runner, real, data) if wanted else None
        lenient = replace(settings, on_reject="record")  # orders from different runs may conflict
        replayed = replay(honest, data, lenient) if honest else None
        gap = explain_gap(decisions, honest, data, settings, curve)
        return replace(evidence, findings=findings, leak=leak, point_in_time=replayed, gap=gap)
    if reported:
        gap = explain_gap(decisions, decisions, data, settings, curve)
        evidence = replace(evidence, gap=gap)
    replayer = DecisionReplayer(data, settings)
    replayer.calibrate(decisions, curve)
    params = description.identity["params"]
    seeds = _other_seeds([name for name in SEED_NAMES if type(params.get(name)) is int], request)
    draws = tuple(replayer.curve_or_none(runner.varied(overrides=s).decisions) for s in seeds)
    delayed = replayer.delayed(decisions, result)
    tables = settings.tables if subject.can_be_edited and isinstance(decisions, Orders) else ()
    late = {
        name: replayer.curve_or_none(runner.varied(edit=PublishedLate(name)).decisions)
        for name in tables
    }
    evidence = replace(evidence, findings=findings, delayed=delayed, draws=draws, late_tables=late)
    found = None
    if subject.can_be_edited and findings.repeats and evidence.holdings:
        found = find_dependencies(runner, subject, real, result, evidence.holdings)
    is_profitable = result.portfolio.equity > settings.initial_cash
    priced = price_faults(evidence, isinstance(decisions, Orders)) if is_profitable else None
    return replace(evidence, dependencies=found, priced=priced)


def _is_quick_to_replay(runner: Runner, real: Output) -> bool:
    """Time one run on half of the table, since a replay point in time takes one for each bar."""
    started = monotonic()
    runner.observe(Probe(Truncation(int(real.times[len(real.times) // 2]))))
    return (monotonic() - started) * len(real.times) < REPLAY_SECONDS * runner.options.jobs


def _other_seeds(names: list[str], request: Request) -> list[dict[str, int]]:
    """Return, for each extra run, new values for the seed parameters with these names."""
    count = request.options["n_seeds"] if names else 1
    if count > MOST_SEEDS:
        raise UsageError(f"n_seeds is {count:,}, and each is a run. Try at most {MOST_SEEDS:,}.")
    rows = np.random.default_rng(request.probing.seed).integers(2**31, size=(count - 1, len(names)))
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]
