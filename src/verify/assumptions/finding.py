"""Rerun the code on edited tables, to learn what its decisions depend on besides prices."""

from dataclasses import dataclass

import pandas as pd

from backtester import Result
from verify.assumptions.columns import columns_read
from verify.assumptions.dates import last_typed_bar
from verify.assumptions.history import History, history_needed
from verify.assumptions.seasons import follows_many_seasons
from verify.curves.holdings import HoldingsByBar
from verify.subjects.output import Output
from verify.subjects.runner import Runner
from verify.subjects.subject import TradingSubject


@dataclass(frozen=True)
class Dependencies:
    columns: tuple[str, ...]  # the extra columns that move a decision
    typed_until: int | None  # the time of the last decision that rests on a typed date
    history: History
    has_many_seasons: bool  # so all its decisions count as resting on typed dates


def find_dependencies(
    runner: Runner, subject: TradingSubject, real: Output, result: Result, holdings: HoldingsByBar
) -> Dependencies:
    seasonal = follows_many_seasons(pd.DatetimeIndex(result.equity.index), holdings.weights)
    typed = -1 if seasonal else last_typed_bar(runner, real)
    reported = real.decisions and real.decisions.reported
    is_as_deployed = not (subject.as_deployed or subject.settings.start or reported)
    return Dependencies(
        columns_read(runner, real),
        None if typed is None else int(real.times[typed]),
        history_needed(runner, subject.as_deployed, real if is_as_deployed else None),
        seasonal,
    )
