"""Judge one strategy, or one finished run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from backtester import FeeModel, Result, SlippageModel
from backtester.core.errors import UsageTypeError
from backtester.core.options import lists_options
from backtester.data.market import DataLike
from backtester.isolation.lock import process_lock
from verify.checks import after_shuffles, run_checks
from verify.checks.check import verdict_of
from verify.checks.evidence import Evidence
from verify.identity.documents import describe_strategy, plain
from verify.identity.hashes import sha256_of
from verify.report.report import Report
from verify.subjects.adapters.strategies import params_for
from verify.subjects.crash import Crash
from verify.subjects.loading import MemorySource, Source, source_of
from verify.trials.journal import key_of_run
from verify.verification.gather import gather
from verify.verification.issue import Searched, issue
from verify.verification.own_prices import bars_given
from verify.verification.request import Request, RunOptions, VerifyOptions
from verify.verification.shuffling import with_shuffles


@process_lock
@lists_options
def verify_strategy(
    strategy: object,
    data: DataLike | None = None,
    *,
    fees: FeeModel,
    slippage: SlippageModel,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[VerifyOptions],
) -> Report:
    """Backtest a strategy, probe it for look-ahead, and judge whether its edge is real.

    Say how many variants, markets and windows you tried with `n_trials`, or keep a journal.
    Without either, the result is judged as the best of 1,000 trials.

    Args:
        strategy: A signal function, an event strategy (class or instance), or "file.py[:name]".
            The file may also be a whole script or notebook, or another engine's strategy.
        data: The bars, as a MarketData, a DataFrame, or the path of a file or folder. It may be
            left out for a script that reads a local file.
        fees: The commission model, such as `BpsCommission(1)`.
        slippage: The slippage model, such as `FixedBpsSlippage(5)`.
        params: Keyword arguments for the function or the class.
        **options: The Engine's options, and those in docs/reference/verdicts.md.
            {options}

    Returns:
        A Report with the verdict, every check and the certificate. A strategy that crashes gets
        the verdict REJECT, and its error is not raised.

    Raises:
        UsageError: An option is unknown or out of bounds, or the code cannot be loaded.
        DataError: The bars cannot be read.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import verify_strategy
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def peek(df):
        ...     return df["close"].shift(-1) > df["close"]
        >>> report = verify_strategy(peek, random_walk(40), **costs, n_trials=1, max_calls=10)
        >>> print(report.verdict, report.check("causality").status)
        REJECT fail
    """
    request = Request.checked(bars_given(strategy, data, options), fees, slippage, options)
    return judge_strategy(strategy, dict(params or {}), request)


def judge_strategy(strategy: object, params: Mapping[str, Any], request: Request) -> Report:
    """Do the work of `verify_strategy`, for a request that is already checked."""
    source = source_of(strategy, params)
    deployed = params_for(strategy, params)
    evidence = counted(source, deployed, gather(request.subject(source), request), request)
    return conclude(source, deployed, evidence, request)


@process_lock
@lists_options
def verify_run(result: Result, **options: Unpack[RunOptions]) -> Report:
    """Judge a finished run, by rerunning the copy of the strategy that the Engine took before it.

    Args:
        result: What `Engine.run()` returned. Its bars, costs and settings are used.
        **options: See docs/reference/verdicts.md.
            {options}

    Returns:
        A Report. If the copy does not repeat the run, look-ahead is reported as not checked.

    Raises:
        UsageError: `result` is not a Result, or an option is unknown or out of bounds.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage, Engine, Signal
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import verify_run
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df, lookback=5):
        ...     return df["close"] > df["close"].shift(lookback)
        >>> result = Engine(random_walk(40), Signal(trend), initial_cash=10_000, **costs).run()
        >>> print(verify_run(result, n_trials=1, max_calls=10).check("causality").status)
        pass
    """
    if not isinstance(result, Result):
        raise UsageTypeError(
            f"verify_run takes the Result of engine.run(), not a {type(result).__name__}."
        )
    inputs = result.inputs
    request = Request.on(inputs.data, inputs.settings, options)
    source = MemorySource(inputs.strategy, inputs.name, None, {})
    evidence = counted(source, inputs.params, _rerun(result, source, request), request)
    return conclude(source, inputs.params, evidence, request)


def run_strategy(source: Source, request: Request) -> Result | Crash:
    """Run the strategy once, with no probes and no verdict. A journal still counts the trial."""
    evidence = counted(
        source, source.params, gather(request.subject(source), request, probes=False), request
    )
    outcome = evidence.result or evidence.crash
    assert outcome is not None
    return outcome


def _rerun(result: Result, source: Source, request: Request) -> Evidence:
    if source.stale:
        return _not_rerun(result, request, source.stale)
    evidence = rerun = gather(request.subject(source), request)
    as_it_ran = replace(request, settings=result.inputs.settings)
    is_whole = request.settings is as_it_ran.settings  # False if trained_until moved the start
    if not is_whole:
        rerun = gather(as_it_ran.subject(source), as_it_ran, probes=False)
    varies = evidence.findings and not evidence.findings.repeats
    if problem := None if varies else _mismatch(result, rerun):
        unchecked = _not_rerun(result, request, problem)
        return replace(unchecked, description=evidence.description, accesses=evidence.accesses)
    return replace(evidence, result=result) if is_whole else evidence


def _not_rerun(result: Result, request: Request, why: str) -> Evidence:
    key = key_of_run(result, plain(dict(result.inputs.params)))
    return replace(request.evidence(), result=result, keys=(key,), not_rerun=why)


def _mismatch(claimed: Result, rerun: Evidence) -> str | None:
    """Say how the rerun differs from the run that it should repeat, if it does."""
    if rerun.result is None:
        return f"its snapshot stops with {rerun.crash}"
    if rerun.result.order_book.instructions != claimed.order_book.instructions:
        return "its snapshot places other orders than the run did"
    if rerun.result.portfolio.equity != claimed.portfolio.equity:
        return "its orders give another equity than the run has"
    return None


def counted(
    source: Source, params: Mapping[str, Any], evidence: Evidence, request: Request
) -> Evidence:
    """Record this trial in the journal, if there is one, and add the count to the evidence."""
    key = evidence.keys[0] if evidence.keys else sha256_of(_identity(source, evidence))
    made = [request.trial(key, source.name, params, request.scored)]
    trials = request.trial_counter.settle(
        request.data, made, 1, request.holdout, evidence.description, evidence.own_trials
    )
    return replace(evidence, trials=trials)


def _identity(source: Source, evidence: Evidence) -> Mapping[str, Any]:
    if evidence.agent:
        return evidence.agent.identity
    if evidence.description:
        return evidence.description.identity
    # The code could not be copied, so identify it by its source files and its orders.
    texts = [file.read_bytes() for file in source.files()]
    orders = evidence.result.order_book.instructions if evidence.result else None
    return describe_strategy([texts, orders], {}, None)


def conclude(
    source: Source,
    params: Mapping[str, Any],
    evidence: Evidence,
    request: Request,
    search: Searched | None = None,
) -> Report:
    """Run every check on the evidence, and return the report with its certificate."""
    checks = run_checks(evidence)
    if evidence.subject and evidence.subject.can_be_edited and verdict_of(checks).passed:
        evidence = with_shuffles(evidence.subject, request, evidence)
        checks = after_shuffles(evidence, checks)
    identity, table = _identity(source, evidence), search.table if search else None
    certificate = issue(source.name, identity, params, request, evidence, checks, search)
    reproducer = evidence.leak.reproducer.tables(request.data.bar_table) if evidence.leak else None
    cassette = evidence.agent.cassette if evidence.agent else None
    parts = evidence.result, params, certificate, reproducer, table, request.tested
    return Report(source.name, checks, *parts, cassette=cassette)
