"""Gather evidence about a strategy, put it to the checks, and certify the verdict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from backtester import CostModelError, FeeModel, MarketData, Result, Signal, SlippageModel
from backtester.data.market import DataLike, as_market_data
from backtester.errors import UsageTypeError
from backtester.money import Exact, to_count
from backtester.settings import Options, Settings
from backtester.strategies.prepare import HeaderError
from backtester.strategies.signal import Rebalance
from verify.causality.prober import probe
from verify.certificates.certificate import describe_strategy, issue
from verify.certificates.documents import fields_of
from verify.checks import CHECKS
from verify.checks.evidence import Evidence
from verify.report.report import Report
from verify.subjects.crash import USER_FAULTS, Crash
from verify.subjects.loading import LoadError, MemorySource, source_of
from verify.subjects.strategies import StrategySubject

DEFAULT_CASH = 100_000
# These are faults of the set-up, so they are raised rather than held against the strategy.
CANNOT_JUDGE = (HeaderError, CostModelError, LoadError)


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
    **options: Unpack[Options],
) -> Report:
    """Judge an event strategy (class or instance), a signal function, or "file.py[:name]".

    `n_trials` is the number of variants tried on these bars, this one included. The other
    options are the Engine's.
    """
    settings = Settings.checked(initial_cash, fees, slippage, options)
    subject = StrategySubject(source_of(strategy, dict(params or {})), rebalance, settings)
    return _judge(subject, settings.cut(as_market_data(data, keep_headers)), n_trials)


def verify_run(result: Result, *, n_trials: int | None = None) -> Report:
    """Judge a finished run, by rerunning the snapshot that the engine took before it."""
    if not isinstance(result, Result):
        raise UsageTypeError(
            f"verify_run takes the Result of engine.run(), not a {type(result).__name__}."
        )
    inputs = result.inputs
    source = MemorySource(inputs.strategy, inputs.name, None, {})
    return _judge(StrategySubject(source, None, inputs.settings), inputs.data, n_trials, result)


def _judge(
    subject: StrategySubject, data: MarketData, n_trials: int | None, claimed: Result | None = None
) -> Report:
    trials = None if n_trials is None else to_count(n_trials, "n_trials", least=1)
    evidence = Evidence(data, trials, result=claimed)
    settings = fields_of(subject.settings)
    params: Mapping[str, Any]
    if claimed and subject.source.stale:
        # With no copy of the code, the orders are all that tells this run from another.
        strategy, params = describe_strategy(_decisions(claimed), {}, None), {}
        evidence = replace(evidence, not_rerun=subject.source.stale)
    else:
        strategy, params = _identify(subject)
        evidence = _observe(subject, evidence)
    checks = tuple(check(evidence) for check in CHECKS)
    name = subject.source.name
    certificate = issue(name, strategy, settings, evidence, checks)
    return Report(name, checks, evidence.result, params, certificate)


def _identify(subject: StrategySubject) -> tuple[dict[str, Any], Mapping[str, Any]]:
    with subject.source.fresh() as (code, params):
        bound = subject.bound_params(code, params)
        if not isinstance(code, Signal):
            return describe_strategy(code, bound, subject.rebalance), subject.source.params
        bound = subject.bound_params(code.function, code.params)
        return describe_strategy(code.function, bound, code.rebalance), code.params


def _observe(subject: StrategySubject, evidence: Evidence) -> Evidence:
    claimed = evidence.result
    try:
        result, output = subject.run(evidence.data)
    except CANNOT_JUDGE:
        raise
    except USER_FAULTS as error:
        if claimed:
            return replace(evidence, not_rerun=f"its snapshot stops with {Crash.of(error)}")
        return replace(evidence, crash=Crash.of(error))
    if subject.source.stale:
        return replace(evidence, result=result, not_rerun=subject.source.stale)
    findings = probe(subject, evidence.data.sheet, output)
    if claimed and not findings.unrepeatable and _decisions(claimed) != _decisions(result):
        return replace(evidence, not_rerun="its snapshot places other orders than the run did")
    return replace(evidence, result=claimed or result, findings=findings)


def _decisions(result: Result) -> list[object]:
    return list(result.book.instructions)
