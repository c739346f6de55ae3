"""Everything that was observed about a strategy. Checks read this, and run nothing."""

from dataclasses import dataclass
from functools import cached_property

from backtester import MarketData, Result
from backtester.isolation.watch import Access
from backtester.metrics import excess_returns
from backtester.times import spell_nanos
from verify.causality.explain import Leak
from verify.causality.options import Probing
from verify.causality.prober import Findings
from verify.statistics.sharpe import Moments
from verify.subjects.crash import Crash
from verify.subjects.subject import Description

NO_RUN = "the run did not finish"


@dataclass(frozen=True)
class Evidence:
    data: MarketData
    n_trials: int | None
    probing: Probing
    description: Description | None = None
    accesses: tuple[Access, ...] = ()
    result: Result | None = None
    crash: Crash | None = None
    findings: Findings | None = None
    not_rerun: str | None = None  # why there are no findings, although there is a result
    leak: Leak | None = None
    point_in_time: Result | None = None
    process_per_call: bool = False

    @cached_property
    def moments(self) -> Moments | None:
        if self.result is None:
            return None
        rate, per_year = self.result.settings.risk_free, self.result.metrics.periods_per_year
        return Moments.of(excess_returns(self.result.equity.to_numpy(), rate, per_year))

    def when(self, time: int) -> str:
        return spell_nanos(time, self.data.zone)
