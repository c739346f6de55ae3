"""Everything that was observed about a strategy. Checks read this, and run nothing."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from backtester import MarketData, Result
from backtester.metrics import excess_returns
from backtester.times import spell_time
from verify.causality.prober import Findings
from verify.statistics.sharpe import Moments
from verify.subjects.crash import Crash

NO_RUN = "the run did not finish"


@dataclass(frozen=True)
class Evidence:
    data: MarketData
    n_trials: int | None
    result: Result | None = None
    crash: Crash | None = None
    findings: Findings | None = None
    not_rerun: str | None = None  # why there are no findings, although there is a result

    @cached_property
    def moments(self) -> Moments | None:
        if self.result is None:
            return None
        rate, per_year = self.result.settings.risk_free, self.result.metrics.periods_per_year
        return Moments.of(excess_returns(self.result.equity.to_numpy(), rate, per_year))

    @property
    def leaks(self) -> bool:
        return bool(self.findings and self.findings.witness)

    def when(self, time: int) -> str:
        stamp = pd.Timestamp(time, tz="UTC").tz_convert(self.data.zone)
        return spell_time(stamp)
