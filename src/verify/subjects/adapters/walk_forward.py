"""The variants that a walk-forward chose, joined into one strategy to be run and probed whole."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from backtester import DataHandle, MarketData, Signal, Strategy
from backtester.data.bar_table import BarTable, Floats
from backtester.events import CancelEvent, MarketEvent, TargetEvent
from backtester.settings import Settings
from verify.subjects.adapters.strategies import StrategySubject
from verify.subjects.decisions import Decisions, Orders, Weights
from verify.subjects.subject import Description, TradingSubject


def relay_of(deployed: TradingSubject, legs: Sequence[tuple[int, int]]) -> TradingSubject:
    """Return the subject that trades each leg with its own variant, and is named as `deployed`."""
    if isinstance(deployed, StrategySubject):
        return RelaySubject(**vars(deployed), legs=tuple(legs))
    shared = {each.name: getattr(deployed, each.name) for each in fields(TradingSubject)}
    return AdaptedRelay(**shared, legs=tuple(legs), adapted=deployed)


@dataclass(frozen=True)
class Legs(TradingSubject):
    legs: tuple[tuple[int, int], ...] = ()  # a time, and the variant that trades after it

    @property
    def as_deployed(self) -> dict[str, Any]:
        return {"legs": ((self.legs[0][0], self.variant),)}

    def moved_to(self, edited: MarketData, real: MarketData) -> Self:
        """If an edit moved the calendar, each leg still starts on the same bar."""
        if not self.edit or len(edited.timeline) != len(real.timeline):
            return self
        legs = tuple((int(edited.timeline[real.timeline.searchsorted(t)]), v) for t, v in self.legs)
        return replace(self, legs=legs)


@dataclass(frozen=True, kw_only=True)
class AdaptedRelay(Legs):
    """Runs each leg's variant through its adapter, and keeps the decisions made in that leg."""

    adapted: TradingSubject

    def _as(self, variant: int | None) -> TradingSubject:
        return replace(self.adapted, variant=variant, overrides=self.overrides, edit=self.edit)

    def describe(self, bar_table: BarTable) -> Description:
        return self._as(self.variant).describe(bar_table)

    def identify(self) -> tuple[str, str]:
        return self._as(self.variant).identify()

    @property
    def terms(self) -> dict[str, Any]:
        return self.adapted.terms

    @property
    def notes(self) -> tuple[str, ...]:
        return self.adapted.notes

    def decide(self, data: MarketData, settings: Settings, until: int) -> Decisions:
        (_, variant), *later = self.legs
        made = self._as(variant).decide(data, settings, until)
        reported = [made.reported]
        for after, variant in later:
            start = int(data.timeline.searchsorted(after, "right"))
            if after > until:
                break
            if start == len(data.timeline):  # only the end of the last leg is in the table
                made = _ended(made, after)
                break
            own = replace(settings, start=None, warmup=max(start, settings.first_bar(data)))
            new = self._as(variant).decide(data, own, until)
            made = _joined(_ended(made, after), new, start, after)
            reported.append(new.reported)
        if not (known := list(filter(None, reported))):
            return made
        # No variant's own result is that of the joined run.
        unrun = tuple(dict.fromkeys(part for each in known for part in each.unrun))
        return replace(
            made, reported=replace(known[0], returns=None, total_return=None, unrun=unrun)
        )


def _ended(made: Decisions, after: int) -> Decisions:
    """Orders end flat, since the next variant knows nothing of their positions."""
    if isinstance(made, Weights):
        return made
    now = pd.Timestamp(after)
    closing = Orders.of([CancelEvent(now), TargetEvent(now, {})]).placed
    return replace(made, placed=(*(order for order in made.placed if order[0] < after), *closing))


def _joined(made: Decisions, new: Decisions, start: int, after: int) -> Decisions:
    if isinstance(made, Weights) and isinstance(new, Weights):
        return replace(made, values=np.vstack([made.values[:start], new.values[start:]]))
    assert isinstance(made, Orders)
    assert isinstance(new, Orders)
    return replace(new, placed=(*made.placed, *(order for order in new.placed if order[0] > after)))


@dataclass(frozen=True)
class RelaySubject(Legs, StrategySubject):
    """The same for a signal function or an event strategy, whose legs share one run."""

    def describe(self, bar_table: BarTable) -> Description:
        own = super().describe(bar_table)
        others = sorted({variant for _, variant in self.legs} - {self.variant})
        found = [own, *(StrategySubject.describe(self._as(v), bar_table) for v in others)]
        held = tuple(dict.fromkeys(held for each in found for held in each.held))
        reaches = [each.reach for each in found if each.reach is not None]
        return replace(own, held=held, reach=max(reaches) if len(reaches) == len(found) else None)

    @contextlib.contextmanager
    def built(self, until: int) -> Iterator[Strategy]:
        signals: dict[int, Any] = {}
        legs: list[tuple[int, Any]] = []
        with contextlib.ExitStack() as stack:
            for after, variant in self.legs:
                if legs and after > until:
                    break
                fresh = StrategySubject.built(self._as(variant), until)
                strategy = signals.get(variant) or stack.enter_context(fresh)
                if isinstance(strategy, Signal):
                    signals[variant] = strategy
                legs.append((after, strategy))
            yield _Spliced(legs) if signals else _Relay(legs)

    def _as(self, variant: int) -> "RelaySubject":
        return replace(self, variant=variant)


class _Spliced(Signal):
    """Takes the weights of each leg's bars from that leg's signal."""

    def __init__(self, legs: Sequence[tuple[int, Signal]]) -> None:
        super().__init__(legs[0][1].function, rebalance=legs[0][1].rebalance)
        self._legs = legs

    def weights(self, data: MarketData) -> Floats:
        asked = {signal: signal.weights(data) for signal in dict(self._legs).values()}
        weights = asked[self._legs[0][1]].copy()
        for after, signal in self._legs[1:]:
            start = data.timeline.searchsorted(after, "right")
            weights[start:] = asked[signal][start:]
        return weights


class _Relay:
    """Each leg starts flat, since a new instance knows nothing of the last one's positions."""

    def __init__(self, legs: Sequence[tuple[int, Strategy]]) -> None:
        self._legs = list(legs)

    def prepare(self, df: pd.DataFrame) -> None:
        for _, strategy in self._legs:
            if callable(prepare := getattr(strategy, "prepare", None)):
                prepare(df.copy())

    def on_market_event(self, event: MarketEvent, data: DataHandle) -> Any:
        if len(self._legs) == 1 or event.timestamp.value < self._legs[1][0]:
            return self._legs[0][1].on_market_event(event, data)
        del self._legs[0]
        withdrawal = [CancelEvent(event.timestamp)] if data.account.open_orders else []
        return withdrawal + [TargetEvent(event.timestamp, {})] * bool(data.account.positions)
