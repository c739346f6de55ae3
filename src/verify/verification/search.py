"""Judge a grid search or a walk-forward.

The verifier runs every variant itself, so the trials are counted and not just declared.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import pandas as pd

from backtester import FeeModel, SlippageModel
from backtester.core.options import lists_options
from backtester.data.market import DataLike
from backtester.isolation.lock import process_lock
from verify.checks import CONDUCT, run_checks
from verify.checks.assumptions import extra_columns
from verify.checks.check import verdict_of
from verify.checks.evidence import Evidence
from verify.identity.hashes import digest, sha256_of
from verify.report.report import Report
from verify.subjects.adapters.walk_forward import relay_of
from verify.subjects.loading import source_of
from verify.subjects.subject import VARIANTS, TradingSubject
from verify.trials.counter import Variants
from verify.trials.journal import Trial
from verify.trials.variants import Grid, PackedVariants, as_columns, variants_of
from verify.trials.windows import Fold, Length, Window, folds
from verify.verification.gather import gather
from verify.verification.issue import Searched
from verify.verification.judge import conclude
from verify.verification.own_prices import bars_given
from verify.verification.request import Request, SearchOptions
from verify.verification.sweep import Round, VariantOutcome, VariantRunner, sweep


@dataclass(frozen=True)
class Search:
    """The results of running every variant on each window. One window is one round."""

    request: Request
    subject: TradingSubject
    variants: Sequence[Mapping[str, Any]]
    rounds: Sequence[Round]

    @classmethod
    def run(
        cls,
        strategy: object,
        variants: Sequence[Mapping[str, Any]],
        windows: Sequence[Window],
        request: Request,
        executor: object,
        keeps_returns: bool = False,
    ) -> "Search":
        subject = request.subject(source_of(strategy, {VARIANTS: PackedVariants(variants)}))
        variant_runner = VariantRunner(subject, request.data, request.probing, keeps_returns)
        identify = request.trial_counter.journal is not None
        rounds = sweep(variant_runner, windows, len(variants), request.probing, executor, identify)
        return cls(request, subject, variants, rounds)

    @property
    def crashed(self) -> int:
        """The number of variants that crashed in any round."""
        by_variant = zip(*(found.outcomes for found in self.rounds), strict=True)
        return sum(any(outcome.error for outcome in outcomes) for outcomes in by_variant)

    def trials(self, bars: Window, tuning: bool = False) -> list[Trial]:
        """Return a journal record for each variant, or none if no journal is kept."""
        if self.request.trial_counter.journal is None:
            return []
        name = self.subject.source.name
        return [
            self.request.trial(outcome.trial or digest([name, params]), name, params, bars, tuning)
            for params, outcome in zip(self.variants, self.rounds[0].outcomes, strict=True)
        ]

    def counted(self, evidence: Evidence, made: Sequence[Trial], count: int) -> Evidence:
        """Add the trial count to the evidence, with the files and hosts that any variant used."""
        request = self.request
        trials = request.trial_counter.settle(
            request.data, made, count, request.holdout, evidence.description, evidence.own_trials
        )
        outcomes: Iterable[VariantOutcome] = (o for found in self.rounds for o in found.outcomes)
        accesses = [*evidence.accesses, *(seen for o in outcomes for seen in o.accesses)]
        return replace(
            evidence,
            trials=replace(trials, searched=len(self.variants), crashed=self.crashed),
            accesses=tuple(dict.fromkeys(accesses)),
        )


@process_lock
@lists_options
def verify_grid(
    strategy: object,
    data: DataLike,
    grid: Grid,
    *,
    fees: FeeModel,
    slippage: SlippageModel,
    params: Mapping[str, Any] | None = None,
    executor: object = None,
    **options: Unpack[SearchOptions],
) -> Report:
    """Run every variant, pick the best net Sharpe ratio, and judge it allowing for the search.

    The search never sees the `holdout`. Give trials from before this search as `prior_trials`.

    Args:
        strategy: A signal function, an event strategy (class or instance), or "file.py[:name]".
        data: The bars, as a MarketData, a DataFrame, or the path of a file or folder.
        grid: Values by parameter, as in `{"fast": [10, 20]}`, or a list of parameter sets.
        fees: The commission model, such as `BpsCommission(1)`.
        slippage: The slippage model, such as `FixedBpsSlippage(5)`.
        params: Parameters that every variant shares.
        executor: A pool of your own to run the variants on, in place of `jobs`.
        **options: The Engine's options, and those in docs/reference/verdicts.md.
            {options}

    Returns:
        The winner's Report. `params` are its parameters, and `search` has a row for each variant.

    Raises:
        UsageError: An option is unknown or out of bounds, or the code cannot be loaded.
        DataError: The bars cannot be read.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import verify_grid
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df, lookback=5):
        ...     return df["close"] > df["close"].shift(lookback)
        >>> bars, grid = random_walk(40), {"lookback": [2, 5]}
        >>> report = verify_grid(trend, bars, grid, **costs, prior_trials=0, max_calls=10)
        >>> report.search["lookback"].tolist()
        [2, 5]
    """
    variants = variants_of(grid, params)
    request = Request.checked(
        bars_given(strategy, data, options), fees, slippage, options, SearchOptions
    )
    return judge_grid(strategy, variants, request, executor)


def judge_grid(
    strategy: object,
    variants: Sequence[Mapping[str, Any]],
    request: Request,
    executor: object = None,
) -> Report:
    seen = Window(request.scored.start, request.holdout or request.scored.stop)
    search = Search.run(strategy, variants, [seen], request, executor, keeps_returns=True)
    winner = search.rounds[0].winner
    evidence = gather(replace(search.subject, variant=winner), request)
    made = search.trials(seen)
    made += search.trials(request.scored)[winner : winner + 1]
    evidence = search.counted(evidence, made, len(variants))
    returns = _returns(search, evidence, seen.stop - seen.start)
    evidence = replace(evidence, trials=replace(evidence.trials, variants=returns))
    searched = Searched(variants, None, _variant_table(search))
    return conclude(search.subject.source, variants[winner], evidence, request, searched)


def _returns(search: Search, evidence: Evidence, points: int) -> Variants | None:
    """Measure the variants' returns on the searched bars. The winner's come from the ledger."""
    if evidence.curve is None or len(evidence.curve.equity) < points:
        return None
    (outcomes, returns), winner = search.rounds[0], search.rounds[0].winner
    returns[winner] = evidence.curve.part(0, points).excess
    kept = [at for at, outcome in enumerate(outcomes) if outcome.error is None or at == winner]
    for row, at in enumerate(kept):  # in place, since a copy would double the memory
        returns[row] = returns[at]
    lengths = [points - 1 if at == winner else outcomes[at].bars for at in kept]
    params = [search.variants[at] for at in kept]
    return Variants.of(params, returns[: len(kept)], lengths, kept.index(winner), evidence.market)


def _variant_table(search: Search) -> pd.DataFrame:
    figures = [(o.sharpe, o.total_return, o.error) for o in search.rounds[0].outcomes]
    results = pd.DataFrame(figures, columns=["sharpe", "total_return", "error"])
    return pd.concat([pd.DataFrame(map(as_columns, search.variants)), results], axis=1)


@process_lock
@lists_options
def walk_forward(
    strategy: object,
    data: DataLike,
    grid: Grid,
    *,
    train: Length,
    test: Length,
    fees: FeeModel,
    slippage: SlippageModel,
    gap: Length = 0,
    anchored: bool = False,
    params: Mapping[str, Any] | None = None,
    executor: object = None,
    **options: Unpack[SearchOptions],
) -> Report:
    """Trade each test window with the variant that did best in the training window before it.

    The test windows are joined into one run, and that run is judged. A length is a number of
    bars, or a period such as "2y", "6m" or "90d".

    Args:
        strategy: A signal function, an event strategy (class or instance), or "file.py[:name]".
        data: The bars, as a MarketData, a DataFrame, or the path of a file or folder.
        grid: Values by parameter, as in `{"fast": [10, 20]}`, or a list of parameter sets.
        train: The length of each training window.
        test: The length of each test window.
        fees: The commission model, such as `BpsCommission(1)`.
        slippage: The slippage model, such as `FixedBpsSlippage(5)`.
        gap: The length left out between training and test.
        anchored: Start every training window at the first bar.
        params: Parameters that every variant shares.
        executor: A pool of your own to run the variants on, in place of `jobs`.
        **options: The Engine's options, and those in docs/reference/verdicts.md.
            {options}

    Returns:
        A Report. `params` is the choice on the latest training window, which is the one to trade,
        and `search` has a row for each fold.

    Raises:
        UsageError: An option is unknown or out of bounds, or the code cannot be loaded.
        DataError: The bars cannot be read.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import walk_forward
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df, lookback=5):
        ...     return df["close"] > df["close"].shift(lookback)
        >>> bars, grid = random_walk(60), {"lookback": [2, 5]}
        >>> report = walk_forward(trend, bars, grid, train=20, test=20, **costs, max_calls=10)
        >>> len(report.search)  # two tested folds, and the choice to trade
        3
    """
    variants = variants_of(grid, params)
    request = Request.checked(
        bars_given(strategy, data, options), fees, slippage, options, SearchOptions
    )
    lengths = {"train": train, "test": test, "gap": gap}
    planned = folds(request.data, request.scored, request.holdout, anchored=anchored, **lengths)
    return judge_walk(strategy, variants, planned, request, executor)


def judge_walk(
    strategy: object,
    variants: Sequence[Mapping[str, Any]],
    planned: Sequence[Fold],
    request: Request,
    executor: object = None,
) -> Report:
    search = Search.run(strategy, variants, [fold.train for fold in planned], request, executor)
    evidence = _stitched(search, planned)
    source, deployed = search.subject.source, variants[search.rounds[-1].winner]
    made = search.trials(Window(request.scored.start, planned[-1].train.stop), tuning=True)
    if made:
        keys = [trial.key for trial in made]
        tested = Window(planned[0].test.start, request.scored.stop)
        name = f"{source.name}, walked forward"
        walk = request.trial(sha256_of([keys, planned]), name, deployed, tested)
        # Identify the walk by its first two folds, so that a rerun on more bars is the same trial.
        made.append(replace(walk, strategy=sha256_of([keys, planned[0], planned[1].train.start])))
    evidence = replace(search.counted(evidence, made, 1), walked_forward=True)
    searched = Searched(variants, planned, _fold_table(search, planned, evidence))
    return conclude(source, deployed, evidence, request, searched)


def _stitched(search: Search, planned: Sequence[Fold]) -> Evidence:
    """Run the test windows as one backtest, switching to each fold's winner in turn."""
    request, deployed = search.request, search.rounds[-1].winner
    legs: list[tuple[int, int]] = []
    for (_, test), winner in zip(planned, (found.winner for found in search.rounds), strict=True):
        if test.stop > test.start and (not legs or legs[-1][1] != winner):
            legs.append((int(request.data.timeline[test.start - 1]), winner))
    settings = replace(request.settings, start=request.data.index[planned[0].test.start])
    alone = replace(search.subject, settings=settings, variant=deployed)
    evidence = gather(relay_of(alone, legs), request)
    if deployed in dict(legs).values() or not _behaves(evidence):
        return evidence
    # The variant to deploy traded no test window, so it has not been probed yet.
    own = gather(alone, replace(request, options={**request.options, "n_seeds": 1}))
    return evidence if _behaves(own) else replace(own, result=own.result and evidence.result)


def _behaves(evidence: Evidence) -> bool:
    """Return whether the code ran properly and did not look ahead, whatever it earned."""
    return verdict_of([*run_checks(evidence, CONDUCT), extra_columns(evidence)]).passed


def _fold_table(search: Search, planned: Sequence[Fold], evidence: Evidence) -> pd.DataFrame:
    index, first, rows = search.request.data.index, planned[0].test.start, []
    for (train, test), found in zip(planned, search.rounds, strict=True):
        row: dict[str, Any] = {
            "train_start": index[train.start],
            "train_end": index[train.stop - 1],
        }
        winner, tested = found.winner, None
        if test.stop > test.start:
            row |= {"test_start": index[test.start], "test_end": index[test.stop - 1]}
            if evidence.curve and len(evidence.curve.equity) >= test.stop - first:
                tested = evidence.curve.part(max(test.start - first - 1, 0), test.stop - first)
        figures: dict[str, Any] = {
            "train_sharpe": found.outcomes[winner].sharpe,
            "test_sharpe": tested.sharpe if tested else math.nan,
            "test_return": tested.total_return if tested else math.nan,
        }
        if error := found.outcomes[winner].error:  # every variant crashed, so the first stands in
            figures["error"] = error
        rows.append({**row, **as_columns(search.variants[winner]), **figures})
    return pd.DataFrame(rows)
