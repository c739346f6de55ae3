"""Everything that was observed about a strategy. Checks read this, and run nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from backtester import MarketData, Result
from backtester.agents.replay.cassette import Cassette
from backtester.core.times import format_nanos
from backtester.isolation.watch.recording import Access
from verify.assumptions.finding import Dependencies
from verify.assumptions.vouching import Vouched
from verify.curves.curve import Curve
from verify.curves.difference import Gap
from verify.curves.holdings import HoldingsByBar
from verify.curves.market import market_of
from verify.feeding.feed import Fed
from verify.inspection.held import Held
from verify.pricing.terms import Priced
from verify.probing.explain import Leak
from verify.probing.prober import Findings
from verify.quality.fault_profit import FaultProfit
from verify.statistics.null import Null
from verify.statistics.regression import Attribution, attribute
from verify.statistics.sharpe import Moments
from verify.statistics.superiority import SuperiorAbility
from verify.subjects.crash import Crash
from verify.subjects.decisions import Reported
from verify.subjects.options import ProbeSettings
from verify.subjects.subject import Description, TradingSubject
from verify.trials.counter import Trials

if TYPE_CHECKING:
    from backtester.agents.broker.dispatch import Misses

NO_RUN = "the run did not finish"


@dataclass(frozen=True)
class Shuffles:
    """What the code scored on shuffled markets."""

    nulls: Mapping[int, Null]  # by each judged window's first bar; empty if too few ran
    tried: int
    last_error: str | None = None
    picks_by_name: bool = False
    without_alpha: bool = False  # each symbol's own alpha was taken out of the shuffles
    reads_levels: bool = False  # so it was also tried on shuffles fitted to the real levels


@dataclass(frozen=True)
class AgentText:
    """What an agent's code, prompts and files hold."""

    held: tuple[Held, ...] = ()
    dates: tuple[str, ...] = ()  # those that it names among the judged bars, each with its place
    symbols: tuple[str, ...] = ()  # those of the run that it names


@dataclass(frozen=True, eq=False)
class AgentRun:
    """What is known of an agent's run, besides what is known of any strategy's."""

    identity: Mapping[str, Any]
    terms: Mapping[str, Any]  # for the certificate
    cassette: Cassette
    is_outside: bool
    by_calls: bool  # it was replayed from its tool calls, without its code
    has_model: bool
    has_unseen: bool  # only dates after the model's cutoff are judged
    turns: int
    cut_short: int  # turns that ran out of tool calls
    misses: "Misses"
    earlier: tuple[Curve, Curve] | None  # its run before the cutoff, and the baseline's
    text: AgentText  # empty for another process outside the sandbox
    calls_model: bool  # it was seen to, or it could have done so unseen
    replayed: int  # turns that came from a cassette which existed before the run

    @property
    def refusals(self) -> str:
        """Advice on the calls that were refused, which raise nothing and are easily missed."""
        if not (count := self.misses.refused):
            return ""
        return (
            f"The broker refused {count:,} of its calls, and returned an error that "
            f"tools.is_error detects. The last was to {self.misses.last_refusal}"
        )

    @property
    def sandbox(self) -> bool:
        return "sandbox" in self.terms

    @property
    def can_be_rerun(self) -> bool:
        """Whether it can be run afresh on other bars, at no cost but time."""
        return not self.calls_model and self.has_code

    @property
    def has_code(self) -> bool:
        """Whether its code can be run again, with any model's replies taken from the cassette."""
        return self.sandbox or not self.by_calls

    @property
    def unvouched(self) -> tuple[str, str] | None:
        """Why a replay without a leak is not enough to clear it, and the fix. None if it is."""
        if self.is_outside and not self.sandbox:
            return (
                "it runs in another process, which could read the data or the network",
                "Run it with sandbox=True (--sandbox), or serve it with `probation forward`.",
            )
        if self.has_model and not self.has_unseen:
            return (
                "its model may remember these dates",
                "Pass model_cutoff=, and bars from after it. Masks only lower the risk.",
            )
        return None


@dataclass(frozen=True, eq=False)
class Analysis:
    """What follows from a finished run alone. Each part is worked out once, when first read."""

    result: Result

    @cached_property
    def curve(self) -> Curve:
        return Curve.of(self.result)

    @cached_property
    def baseline(self) -> Curve:
        return Curve.of(self.result.baseline).part(0, len(self.curve.equity))

    @cached_property
    def market(self) -> Curve:
        return market_of(self.result, self.baseline)

    @cached_property
    def fault_profit(self) -> FaultProfit:
        return FaultProfit(self.result, HoldingsByBar.of(self.result))


@dataclass(frozen=True)
class Evidence:
    data: MarketData
    probing: ProbeSettings
    trials: Trials = field(default_factory=Trials)
    claims: Mapping[str, float] = field(default_factory=dict)
    vouched: Vouched = field(default_factory=Vouched)
    holdout: int | None = None  # the position in data.timeline of its first bar
    walked_forward: bool = False
    keys: tuple[str, ...] = ()  # hashes of its code and state; a journal counts it under the first
    subject: TradingSubject | None = None  # for further reruns
    description: Description | None = None
    accesses: tuple[Access, ...] = ()
    result: Result | None = None
    crash: Crash | None = None
    findings: Findings | None = None
    fed: Fed | None = None  # an event strategy's run in a process without the future
    not_rerun: str | None = None  # why there are no findings, although there is a result
    leak: Leak | None = None
    point_in_time: Result | None = None
    process_per_call: bool = False
    delayed: tuple[Curve, ...] = ()  # with fills one and two bars late
    draws: tuple[Curve | None, ...] = ()  # with other seeds; None for one that crashed
    # the run with each table late
    late_tables: Mapping[str, Curve | None] = field(default_factory=dict)
    dependencies: Dependencies | None = None
    shuffles: Shuffles | None = None  # only for a run that passes every other check
    priced: Priced | None = None  # None if no fault in the bars lowers its edge
    foreign: tuple[Curve, Curve | None] | None = None  # another engine's curve, and its baseline
    agent: AgentRun | None = None
    replay_crash: Crash | None = None  # of an agent whose recorded run had none
    reported: Reported | None = None  # by code that runs its own backtest
    gap: Gap | None = None  # between that backtest and ours
    # Of `result`. It is a field so that `replace` hands it on to the next copy.
    analysis: Analysis | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.result is not (self.analysis and self.analysis.result):
            object.__setattr__(self, "analysis", self.result and Analysis(self.result))

    @property
    def can_be_shuffled(self) -> bool:
        return self.agent.can_be_rerun if self.agent else not self.foreign

    @property
    def own_trials(self) -> int:
        return self.reported.trials if self.reported else 1

    @property
    def curve(self) -> Curve | None:
        if self.analysis is None:
            return self.foreign[0] if self.foreign else None
        return self.analysis.curve

    @property
    def baseline(self) -> Curve | None:
        """Buy-and-hold, on the same points as `curve`."""
        if self.analysis is None:
            return self.foreign[1] if self.foreign else None
        return self.analysis.baseline

    @property
    def market(self) -> Curve | None:
        return self.analysis.market if self.analysis else self.baseline

    @property
    def holdings(self) -> HoldingsByBar | None:
        return self.analysis.fault_profit.holdings if self.analysis else None

    @property
    def fault_profit(self) -> FaultProfit | None:
        return self.analysis.fault_profit if self.analysis else None

    @cached_property
    def run_scores(self) -> dict[int, float]:
        """The results of `skill.run_score` so far, by first bar."""
        return {}

    @cached_property
    def superior_ability(self) -> SuperiorAbility:
        """The test of a search's winner on the judged bars. There must have been a search."""
        variants, skipped = self.trials.variants, max(self.first_judged - self.first_scored - 1, 0)
        assert variants is not None
        return SuperiorAbility(variants.beyond[skipped:], variants.winner, self.probing.seed)

    @cached_property
    def attribution(self) -> Attribution | None:
        """Against the baseline, which ends before the strategy does if it is ruined."""
        if self.curve is None or self.baseline is None:
            return None
        return attribute(self.curve.excess[: len(self.baseline.excess)], self.baseline.excess)

    @cached_property
    def moments(self) -> Moments | None:
        return None if self.curve is None else Moments.of(self.curve.excess)

    @property
    def first_scored(self) -> int:
        return self.result.settings.first_bar(self.data) if self.result else 0

    @property
    def first_judged(self) -> int:
        """The first bar whose return counts toward a pass, as a position in data.timeline."""
        typed_until = self.dependencies.typed_until if self.dependencies else None
        if typed_until is None or self.vouched.dates:
            return self.first_scored
        # The last such decision is filled on the next bar, and holds until the open after that.
        return int(self.data.timeline.searchsorted(typed_until)) + 3

    @property
    def no_run(self) -> str:
        """Why there is no result, for a check that needs one."""
        if self.agent and self.agent.is_outside:
            return "it runs in another process"
        if self.replay_crash:
            return "it could not be replayed"
        return "only its equity curve was given" if self.foreign else NO_RUN

    @property
    def unsound(self) -> str | None:
        """Why no statistic of its returns would mean anything, or None if they are usable."""
        if self.curve is None:
            return NO_RUN
        if self.leak:
            return "its returns come from looking ahead"
        return None if self.moments else "its returns are too few or too flat for a Sharpe ratio"

    def since(self, bar: int, curve: Curve | None = None) -> Curve | None:
        """Return `curve`, by default the run's, from the close before this position in the data."""
        if (curve := curve or self.curve) is None or bar >= len(self.data.timeline):
            return None
        start = max(int(curve.index.searchsorted(self.data.index[bar])) - 1, 0)
        return curve.part(start) if start < len(curve.equity) - 1 else None

    def when(self, time: int) -> str:
        return format_nanos(time, self.data.zone)
