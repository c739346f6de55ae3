"""The adapter for a script that loads prices, computes a position, and backtests it by itself."""

import ast
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from backtester import MarketData
from backtester.core.times import END_OF_TIME, Nanos, to_index
from backtester.data.bar_table import Floats
from backtester.settings import Settings
from verify.identity.documents import plain
from verify.subjects.adapters.script import padding
from verify.subjects.adapters.script.matching import (
    PricePanel,
    Reading,
    shifted,
)
from verify.subjects.adapters.script.running import InstrumentedScript
from verify.subjects.adapters.script.study import study
from verify.subjects.adapters.script.variables import (
    Variable,
)
from verify.subjects.adapters.whole_file import Frames, frames_of
from verify.subjects.adapters.whole_file.feed import (
    LIBRARIES,
    OTHER_READERS,
    TEXT_READERS,
)
from verify.subjects.decisions import Decisions, Reported, Weights
from verify.subjects.loading import FileSource, LoadError, Source

READERS = {*TEXT_READERS, *OTHER_READERS}


@dataclass(frozen=True)
class ScriptSubject(InstrumentedScript):
    """`params` replace its top-level constants. Its fields below are set by `settled`."""

    reading: Reading | None = None
    pad: int = 0  # invented bars after the last, so that the last one gets its decision
    skip: int = 0  # the first bars, on which it holds a position but counts no profit
    keeps_length: bool = False  # its split moves with the table's length, so probes keep that
    calendar: Nanos | None = None  # the times of the real bars
    found: Reported = field(default_factory=Reported)

    @classmethod
    def accepts(cls, source: Source) -> bool:
        if not isinstance(source, FileSource) or source.attribute or _is_native(source):
            return False
        return bool(source.names & READERS or source.imports & {*LIBRARIES})

    def decide(self, data: MarketData, settings: Settings, until: int) -> Decisions:
        reading, real = self.reading, frames_of(data)
        assert reading is not None
        given = data if self.keeps_length else data.with_upcoming_bars()
        frames = self._padded(real if given is data else frames_of(given), given, until)
        position, profit, run = self.values(frames, reading)
        prices = PricePanel(frames, reading.period)
        weights = _weights(reading, position, profit, prices)
        weights[: self.skip] = 0
        columns = [list(frames).index(symbol) for symbol in data.symbols]

        def by_bar(early: int) -> Floats:
            """Each decision stands until the next, which may be a period later."""
            rows = prices.index.searchsorted(data.index, "right") - 1 + early
            own = np.vstack([weights, np.zeros_like(weights[:1])])  # row -1 is before the first
            own = own[np.minimum(rows, len(weights) - 1)][:, columns]
            return np.where(np.isnan(data.panel("close")), np.nan, own)

        reported = replace(self.found, unrun=(*self.found.unrun, *run.unrun))
        if run.unrun:
            reported = replace(reported, remedy=None)
        if until == END_OF_TIME and self.edit is None and reading.returns:
            if self.pad or given is not data:  # its own result is the one on the bars as they are
                position, profit, _ = self.values(real, reading)
            held = by_bar(reported.same_bar.bars if reported.same_bar else 0)
            returns = _returns(reading, profit, PricePanel(real, reading.period))
            if reading.period and returns is not None:
                returns = _within_periods(returns, held, data, PricePanel(real, reading.period))
            reported = replace(reported, returns=returns, held=held if reported.same_bar else None)
        rebalance = self.rebalance or (1 if reading.rebalances else None)
        return Weights(by_bar(0), data.symbols, rebalance, reported)

    def _padded(self, frames: Frames, data: MarketData, until: int) -> Frames:
        if not self.pad and not self.keeps_length:
            return frames
        index = data.index
        since = index[max(int(data.timeline.searchsorted(until, "right")) - 1, 0)]
        times = index[:0]
        if self.calendar is not None and until != END_OF_TIME:
            later = self.calendar[self.calendar > until][: None if self.keeps_length else self.pad]
            times = to_index(later, data.zone).as_unit(index.unit)
        if self.keeps_length:
            frames = padding.without_halts(frames, since)
        extra = padding.following(pd.DatetimeIndex(index.union(times)), self.pad)
        return padding.padded(frames, pd.DatetimeIndex(times.union(extra)), since)

    def study(self, data: MarketData) -> dict[str, Any]:
        return study(self, frames_of(data))

    def studied(self, notes: Mapping[str, Any], data: MarketData) -> Self:
        if problem := notes.get("problem"):
            raise LoadError(f"{self.source.name} cannot be judged: {problem}")
        subject = self.with_terms({**self.terms, **notes["terms"]})
        return replace(subject, calendar=data.timeline, found=notes["found"])

    @property
    def terms(self) -> dict[str, Any]:
        own = {"pad": self.pad, "skip": self.skip, "keeps_length": self.keeps_length}
        return super().terms | dict(
            plain({**own, "reading": self.reading and asdict(self.reading)})
        )

    def with_terms(self, terms: Mapping[str, Any]) -> Self:
        given = dict(terms["reading"])
        given |= {name: Variable(*given[name]) for name in ("position", "returns") if given[name]}
        own: Any = {name: terms[name] for name in ("pad", "skip", "keeps_length")}
        return replace(super().with_terms(terms), reading=Reading(**given), **own)


def _is_native(source: FileSource) -> bool:
    """Whether it offers a signal function or an event strategy, and does not backtest it itself."""
    statements = [statement for tree in source.parsed().values() for statement in tree.body]
    nodes = [node for statement in statements for node in ast.walk(statement)]
    if any(isinstance(n, ast.FunctionDef) and n.name == "on_market_event" for n in nodes):
        return True
    if source.imports & {"backtester"}:
        return True

    def binds(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.ImportFrom):
            names = [alias.asname or alias.name for alias in statement.names]
            return "signal" in names and not str(statement.module).startswith("scipy")
        targets = [getattr(target, "id", None) for target in getattr(statement, "targets", ())]
        return getattr(statement, "name", None) == "signal" or "signal" in targets

    def is_plain(statement: ast.stmt) -> bool:
        is_guard = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
        return not is_guard and not isinstance(statement, ast.FunctionDef | ast.ClassDef)

    run = (node for statement in statements if is_plain(statement) for node in ast.walk(statement))
    is_used = any(
        isinstance(n, ast.Name) and n.id == "signal" and isinstance(n.ctx, ast.Load) for n in run
    )
    return any(map(binds, statements)) and not is_used


def _within_periods(returns: Floats, held: Floats, data: MarketData, ends: PricePanel) -> Floats:
    """Spread each period's return over its bars, along the path of the positions that earn it."""
    closes = pd.DataFrame(data.panel("close")).ffill().to_numpy()
    last = data.index.get_indexer(ends.index)
    period = last.searchsorted(np.arange(len(closes)))
    start = np.append(0, last[:-1])[period]
    with np.errstate(all="ignore"):
        growth = 1 + np.nansum(held[start] * (closes / closes[start] - 1), axis=1)
        growth[last] = 1 + np.nan_to_num(returns)
        return np.asarray(growth / np.where(np.diff(period, prepend=-1), 1, np.roll(growth, 1)) - 1)


def _equity(reading: Reading, profit: Floats) -> Floats:
    return np.asarray(pd.Series(shifted(profit[:, 0], reading.offset)).ffill(), float)


def _weights(
    reading: Reading, position: Floats, profit: Floats | None, prices: PricePanel
) -> Floats:
    """Return the fraction of equity that is decided at each close."""
    decided = np.nan_to_num(shifted(reading.positions(position, prices.symbols), reading.lead))
    if not reading.has_equity or profit is None:
        return decided / reading.capital
    # Shares are valued when they change. Their weight drifts afterwards, in our ledger as well.
    with np.errstate(all="ignore"):
        values = decided * prices.columns["close"] / _equity(reading, profit)[:, None]
    changed = np.diff(decided, axis=0, prepend=0).any(axis=1)
    weights = pd.DataFrame(
        np.nan_to_num(values, posinf=0, neginf=0)[changed], np.flatnonzero(changed)
    )
    return weights.reindex(range(len(values)), method="ffill").fillna(0).to_numpy(float, copy=True)


def _returns(reading: Reading, profit: Floats | None, prices: PricePanel) -> Floats | None:
    """Return the script's own result on each bar, as a simple return."""
    if profit is None:
        return None
    with np.errstate(all="ignore"):
        made = reading.profits(profit)
        if reading.has_equity:
            return made / shifted(_equity(reading, profit), -1)
        if reading.unit == "points":
            closes = prices.columns["close"]
            made = made / shifted(closes[:, reading.symbol or 0], -1)
        is_log = reading.unit == "log" and reading.form in ("return", "sum")
        return np.expm1(made / reading.capital) if is_log else made / reading.capital
