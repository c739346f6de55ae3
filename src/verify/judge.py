"""Gather evidence about a strategy, put it to the checks, and certify the verdict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import pandas as pd

from backtester import (
    FeeModel,
    MarketData,
    OrderError,
    Result,
    Signal,
    SlippageModel,
    UsageError,
)
from backtester.data.market import DataLike, as_market_data
from backtester.errors import UsageTypeError
from backtester.money import Exact, to_count
from backtester.settings import Options, Settings
from backtester.strategies.signal import Rebalance
from backtester.times import in_zone
from verify.causality.explain import explain
from verify.causality.options import ProbeOptions, Probing, split_options
from verify.causality.prober import probe
from verify.certificates.certificate import issue
from verify.certificates.documents import describe_strategy
from verify.checks import CHECKS
from verify.checks.evidence import Evidence
from verify.report.report import Report
from verify.selection.trials import Trials
from verify.subjects import ledger
from verify.subjects.crash import Crash
from verify.subjects.loading import MemorySource, source_of
from verify.subjects.runner import Runner
from verify.subjects.strategies import StrategySubject

DEFAULT_CASH = 100_000


class VerifyOptions(Options, ProbeOptions, total=False):
    pass


def verify_strategy(
    strategy: object,
    data: DataLike,
    *,
    fees: FeeModel,
    slippage: SlippageModel,
    params: Mapping[str, Any] | None = None,
    n_trials: int | None = None,
    initial_cash: Exact = DEFAULT_CASH,
    rebalance: Rebalance = None,
    keep_headers: bool = False,
    price_leak: bool = False,
    **options: Unpack[VerifyOptions],
) -> Report:
    """Judge an event strategy (class or instance), a signal function, or "file.py[:name]".

    `n_trials` is the number of variants tried on these bars, this one included. `price_leak`
    replays a leaking strategy point in time, to show what the leak was worth. The other options
    are the Engine's and the prober's.
    """
    probing, engine_options = split_options(options)
    settings = Settings.checked(initial_cash, fees, slippage, engine_options)
    bars = settings.cut(as_market_data(data, keep_headers))
    source = source_of(strategy, dict(params or {}))
    subject = StrategySubject(source, rebalance, _after_training(settings, bars, probing), bars)
    evidence = _gather(subject, Evidence(bars, probing, _trials(n_trials)), price_leak)
    deployed = strategy.params if isinstance(strategy, Signal) else source.params
    return _report(subject, evidence, deployed)


def verify_run(
    result: Result,
    *,
    n_trials: int | None = None,
    price_leak: bool = False,
    **options: Unpack[ProbeOptions],
) -> Report:
    """Judge a finished run, by rerunning the snapshot that the engine took before it."""
    if not isinstance(result, Result):
        raise UsageTypeError(
            f"verify_run takes the Result of engine.run(), not a {type(result).__name__}."
        )
    inputs, probing = result.inputs, Probing.checked(options)
    source = MemorySource(inputs.strategy, inputs.name, None, {})
    settings = _after_training(inputs.settings, inputs.data, probing)
    subject = StrategySubject(source, None, settings, inputs.data)
    evidence = Evidence(inputs.data, probing, _trials(n_trials))
    if source.stale:
        return _report(
            subject, replace(evidence, result=result, not_rerun=source.stale), inputs.params
        )
    evidence = rerun = _gather(subject, evidence, price_leak)
    if settings is not inputs.settings:
        as_it_ran = StrategySubject(source, None, inputs.settings, inputs.data)
        rerun = _gather(as_it_ran, Evidence(inputs.data, probing), probes=False)
    varies = evidence.findings and not evidence.findings.repeats
    if problem := None if varies else _mismatch(result, rerun):
        unchecked = Evidence(
            inputs.data, probing, evidence.trials, description=evidence.description
        )
        evidence = replace(unchecked, accesses=evidence.accesses, result=result, not_rerun=problem)
    elif settings is inputs.settings:
        evidence = replace(evidence, result=result)
    return _report(subject, evidence, inputs.params)


def run_strategy(subject: StrategySubject, data: MarketData, probing: Probing) -> Result | Crash:
    """One run, without a verdict."""
    evidence = _gather(subject, Evidence(data, probing), probes=False)
    outcome = evidence.result or evidence.crash
    assert outcome is not None
    return outcome


def _trials(n_trials: int | None) -> Trials:
    return (
        Trials()
        if n_trials is None
        else Trials(to_count(n_trials, "n_trials", least=1), "declared")
    )


def _after_training(settings: Settings, data: MarketData, probing: Probing) -> Settings:
    if probing.trained_until is None:
        return settings
    cutoff = in_zone(probing.trained_until, data.zone)
    # A bare date takes in the whole of that day.
    start = cutoff + (pd.Timedelta(days=1) if cutoff == cutoff.normalize() else pd.Timedelta(1))
    if start > data.index[-1]:
        raise UsageError(f"trained_until leaves no later bar to judge in {data}.")
    is_later = start > data.index[settings.first_bar(data)]
    return replace(settings, start=start) if is_later else settings


def _gather(
    subject: StrategySubject, evidence: Evidence, price_leak: bool = False, probes: bool = True
) -> Evidence:
    with Runner(subject, evidence.data.sheet, evidence.probing) as runner:
        evidence = _observe(runner, subject, evidence, price_leak, probes)
    accesses, isolated = tuple(runner.accesses), runner.process_per_call
    return replace(evidence, accesses=accesses, process_per_call=isolated)


def _observe(
    runner: Runner, subject: StrategySubject, evidence: Evidence, price_leak: bool, probes: bool
) -> Evidence:
    data, settings = evidence.data, subject.settings
    loaded = runner.describe()
    if (description := loaded.description) is None:
        return replace(evidence, crash=loaded.crash)
    evidence = replace(evidence, description=description)
    reply = runner.real(settings.first_bar(data)) if probes else runner.once()
    if (real := reply.output) is None:
        return replace(evidence, crash=reply.crash)
    try:
        evidence = replace(
            evidence, result=ledger.book(real.record, subject.source.name, data, settings)
        )
    except OrderError as error:
        return replace(evidence, crash=replace(Crash.of(error), where=None))
    if subject.source.stale or not probes:
        return replace(evidence, not_rerun=subject.source.stale)
    findings = probe(runner, real)
    if findings.witness is None:
        return replace(evidence, findings=findings)
    leak = explain(runner, real, findings.witness, description)
    replayed = ledger.point_in_time(runner, real, data, settings) if price_leak else None
    return replace(evidence, findings=findings, leak=leak, point_in_time=replayed)


def _mismatch(claimed: Result, rerun: Evidence) -> str | None:
    if rerun.result is None:
        return f"its snapshot stops with {rerun.crash}"
    if rerun.result.book.instructions != claimed.book.instructions:
        return "its snapshot places other orders than the run did"
    if rerun.result.portfolio.equity != claimed.portfolio.equity:
        return "its orders give other books than the run has"
    return None


def _report(subject: StrategySubject, evidence: Evidence, params: Mapping[str, Any]) -> Report:
    checks = tuple(check(evidence) for check in CHECKS)
    if evidence.description:
        identity = evidence.description.identity
    else:
        # With no copy of the code, its text or its orders are all that tells it from another.
        texts = [file.read_bytes() for file in subject.source.files()]
        orders = evidence.result.book.instructions if evidence.result else None
        identity = describe_strategy([texts, orders], {}, None)
    name = subject.source.name
    certificate = issue(name, identity, subject.settings, evidence, checks)
    reproducer = evidence.leak.reproducer.tables(evidence.data.sheet) if evidence.leak else None
    return Report(name, checks, evidence.result, params, certificate, reproducer)
