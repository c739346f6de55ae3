"""Run every variant on a window, here or in workers, and pick the best."""

import math
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from backtester import MarketData, OrderError
from backtester.data.bar_table import Floats
from backtester.isolation.executors import parallel_map
from backtester.isolation.watch.recording import Access
from backtester.isolation.worker import WorkerError
from verify.common.progress import tracked
from verify.curves.replay import DecisionReplayer
from verify.curves.vectorised import agrees
from verify.subjects.crash import Crash
from verify.subjects.options import ProbeSettings
from verify.subjects.runner import Runner
from verify.subjects.subject import TradingSubject
from verify.trials.windows import Window

# The same on every executor, since it may end up in a certificate.
KILLED_WORKER = "it ended the process that ran it, each time that it was tried"
# "quick" uses the vectorised backtest where that applies. "compare" runs it beside the engine.
Method: TypeAlias = Literal["quick", "compare", "exact"]


class Task(NamedTuple):
    """One variant to run on one window of bars."""

    window: Window
    variant: int
    method: Method
    identify: bool = False  # give the key that identifies it in the trial journal


@dataclass(frozen=True)
class VariantOutcome:
    """A variant's figures, or the error that stopped it."""

    error: str | None = None
    trial: str | None = None
    accesses: tuple[Access, ...] = ()
    sharpe: float = math.nan
    total_return: float = math.nan
    bars: int = 0  # its number of returns, which ruin cuts short
    is_vectorised: bool = False  # by that backtest, or for "compare", in agreement with it

    @property
    def rank(self) -> tuple[bool, float]:
        """A variant that never trades ranks below one that does, and above one that crashes."""
        if self.total_return <= -1 or math.isnan(self.sharpe):
            return self.error is None, -math.inf
        return True, self.sharpe


Ran: TypeAlias = tuple[VariantOutcome, Floats | None]  # with its excess returns, if they are kept


class Round(NamedTuple):
    """The outcome of every variant on one window."""

    outcomes: list[VariantOutcome]
    returns: Floats  # a row of excess returns for each, padded with zeros; empty if none are kept

    @classmethod
    def of(cls, results: Iterable[Ran], variants: int, bars: int) -> "Round":
        """Gather results as they arrive, so that each variant's returns are held only once."""
        found = cls([], np.zeros((variants, bars)))
        for row, (outcome, excess) in zip(found.returns, results, strict=False):
            found.outcomes.append(outcome)
            if excess is not None:
                row[: len(excess)] = excess
        return found

    @property
    def winner(self) -> int:
        return self.best_of(range(len(self.outcomes)))

    def best_of(self, variants: Iterable[int]) -> int:
        """Return the one with the highest net Sharpe ratio, or the first of them on a tie."""
        return max(variants, key=lambda at: self.outcomes[at].rank)


class VariantRunner:
    """Runs one task at a time. A worker gets it once, with the bars."""

    def __init__(
        self, subject: TradingSubject, data: MarketData, probing: ProbeSettings, keeps_returns: bool
    ) -> None:
        self._subject, self._data, self._probing = subject, data, replace(probing, jobs=1)
        self.keeps_returns = keeps_returns
        self._current: tuple[Window, Runner, DecisionReplayer] | None = None

    def __call__(self, task: Task) -> Ran:
        _, runner, replayer = self._set_up_for(task.window)
        reply = runner.varied(task.identify, variant=task.variant)
        outcome = partial(
            VariantOutcome, trial=next(iter(reply.keys), None), accesses=reply.accesses
        )
        if (decisions := reply.decisions) is None:
            return outcome(str(reply.crash)), None
        quick = None if task.method == "exact" else replayer.vectorised_curve(decisions)
        try:
            curve = quick if quick and task.method == "quick" else replayer.curve(decisions, True)
        except OrderError as error:
            return outcome(str(replace(Crash.of(error), where=None))), None
        return outcome(
            sharpe=curve.sharpe,
            total_return=curve.total_return,
            bars=len(curve.excess),
            is_vectorised=curve is quick or agrees(quick, curve),
        ), curve.excess if self.keeps_returns else None

    def close(self) -> None:
        if self._current:
            self._current[1].close()
        self._current = None

    def _set_up_for(self, window: Window) -> tuple[Window, Runner, DecisionReplayer]:
        if self._current is None or self._current[0] != window:
            self.close()
            data, settings = self._data, self._subject.settings
            if window.stop < len(data.timeline):
                # A copy, since a slice would still be a view of the later bars.
                data = pickle.loads(pickle.dumps(data.until(data.timeline[window.stop - 1])))
                settings = settings.until(data)
            settings = replace(settings, start=None, warmup=window.start)
            runner = Runner(
                replace(self._subject, settings=settings), data.bar_table, self._probing
            )
            self._current = window, runner, DecisionReplayer(data, settings)
        return self._current


def sweep(
    variant_runner: VariantRunner,
    windows: Sequence[Window],
    variants: int,
    probing: ProbeSettings,
    executor: object,
    identify: bool,
) -> list[Round]:
    """Run every variant on each window, and return one Round for each window.

    The best variant that the vectorised backtest ran is run again on the exact ledger. If the two
    disagree, so is every variant. With `identify`, the first round's outcomes carry their trial
    keys.
    """
    lost = VariantOutcome(KILLED_WORKER), None
    with parallel_map(variant_runner, probing.jobs, executor) as map_tasks:

        def run(tasks: list[Task]) -> Iterator[Ran]:
            for reply in map_tasks(tasks):
                yield lost if isinstance(reply, WorkerError) else reply

        def run_variants(window: Window, method: Method) -> Iterator[Ran]:
            named = identify and window == windows[0]
            return run([Task(window, variant, method, named) for variant in range(variants)])

        def is_sound(found: Round, window: Window) -> bool:
            vectorised = [at for at, each in enumerate(found.outcomes) if each.is_vectorised]
            if not vectorised:
                return True
            ((compared, _),) = run([Task(window, found.best_of(vectorised), "compare")])
            return compared.is_vectorised

        everything = (ran for window in windows for ran in run_variants(window, "quick"))
        shown = tracked(everything, len(windows) * variants, "Searching", probing.progress)
        rounds = []
        for window in windows:
            bars = window.stop - window.start - 1 if variant_runner.keeps_returns else 0
            rounds.append(Round.of(shown, variants, bars))
            if not is_sound(rounds[-1], window):
                del rounds[-1]  # before another table of returns is made
                again = tracked(
                    run_variants(window, "exact"), variants, "Replaying", probing.progress
                )
                rounds.append(Round.of(again, variants, bars))
                next(again, None)
        next(shown, None)  # which ends the progress bar
    return rounds
