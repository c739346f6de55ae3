"""Replay a subject's decisions through the engine, on a ledger that its code never touched."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from backtester import DataHandle, MarketData, OrderError, Result, Signal
from backtester.core.times import END_OF_TIME
from backtester.data.bar_table import Floats
from backtester.events import CancelEvent, MarketEvent, OrderEvent, TargetEvent
from backtester.isolation.snapshot import Snapshot
from backtester.results.result import Inputs, with_fresh_models
from backtester.settings import Settings
from backtester.simulation import PlannedStrategy, Simulation
from verify.common.progress import tracked
from verify.curves.curve import Curve
from verify.curves.vectorised import VectorisedBacktest, agrees
from verify.subjects.decisions import Decisions, Orders, PlainOrder, Weights
from verify.subjects.mirror import ACCOUNT_STATE, mirrored, scaling_for, settings_for
from verify.subjects.output import Output
from verify.subjects.runner import Runner
from verify.tables.edits import Probe, Truncation

KINDS = {kind.__name__: kind for kind in (OrderEvent, TargetEvent, CancelEvent)}
DELAYS = (1, 2)  # bars


class _ReplayedOrders(PlannedStrategy):
    def __init__(self, orders: Orders, data: MarketData, settings: Settings) -> None:
        self._by_time, self._settings = defaultdict(list), settings
        for time, kind, terms in orders.placed:
            self._by_time[time].append((kind, terms))
        self._timeline, self._time = data.timeline, 0
        self._due = [*sorted(self._by_time), END_OF_TIME]

    def idle_bars(self) -> int:
        due = self._due[bisect_right(self._due, self._time)]
        return int(self._timeline.searchsorted(due) - self._timeline.searchsorted(self._time)) - 1

    def skip(self, bars: int) -> None:
        """Do nothing: it finds its place from each event's time, and counts no bars."""

    def on_market_event(self, event: MarketEvent, data: DataHandle) -> list[Any]:
        self._time = event.timestamp.value
        now, due = event.timestamp, self._by_time.get(self._time, ())
        if states := [terms for kind, terms in due if kind == ACCOUNT_STATE]:
            return mirrored(states, now, data, self._settings)
        return [KINDS[kind](now, **terms) for kind, terms in due]


class _ReplayedWeights(Signal):
    def __init__(self, weights: Weights) -> None:
        super().__init__(lambda df: None, rebalance=weights.rebalance)
        self._values = weights.values

    def weights(self, data: MarketData) -> Floats:
        return self._values


def replay(decisions: Decisions, data: MarketData, settings: Settings, name: str = "") -> Result:
    """Run the decisions through the engine. Raises OrderError if it refuses one."""
    if isinstance(decisions, Orders):
        own = settings_for(decisions, settings)
        run = Simulation(data, _ReplayedOrders(decisions, data, own), with_fresh_models(own)).run()
    else:
        run = Simulation(data, _ReplayedWeights(decisions), with_fresh_models(settings)).run()
    no_code: Any = Snapshot(None, "this Result is the verifier's replay of its orders")
    result = Result(run, Inputs(data, name, no_code, settings, {}))
    if isinstance(decisions, Orders):
        result.unverified |= decisions.saw_whole_table
        result.scaling = scaling_for(decisions, data, run.settings)
    return result


def replaying(decisions: Decisions, data: MarketData, settings: Settings) -> tuple[Any, Settings]:
    """Return a strategy that repeats the decisions, and the settings that it trades on."""
    if isinstance(decisions, Orders):
        own = settings_for(decisions, settings)
        return _ReplayedOrders(decisions, data, own), own
    weights = pd.DataFrame(decisions.values, data.index, data.columns)
    return Signal(lambda df: weights, rebalance=decisions.rebalance), settings


def point_in_time(runner: Runner, real: Output, data: MarketData) -> Decisions:
    """Return, for each bar, what the code decides when the table ends on that bar.

    This is what code that leaks would have done live. Where it crashes, it decides nothing.
    """
    times, decisions = real.times.tolist(), real.decisions
    replies = runner.map((Probe(Truncation(time)) for time in times), record=True)
    shown = tracked(replies, len(times), "Replaying", runner.options.progress)
    orders: list[PlainOrder] = []
    rows: dict[int, dict[str, float]] = {}
    for time, reply in zip(times, shown, strict=True):
        if isinstance(made := reply.decisions, Weights):
            rows[time] = dict(zip(made.symbols, made.values[-1], strict=True))
        elif made:
            orders += [order for order in made.placed if order[0] == time]
    if not isinstance(decisions, Weights):
        return Orders(tuple(orders))
    weights = np.where(np.isnan(decisions.values), np.nan, 0)
    for time, row in rows.items():
        weights[data.timeline.searchsorted(time)] = [row.get(s, np.nan) for s in data.symbols]
    return replace(decisions, values=weights)


class DecisionReplayer:
    """Turns decisions into equity curves, by the faster vectorised backtest where that applies."""

    def __init__(self, data: MarketData, settings: Settings) -> None:
        self._data, self._settings = data, settings
        self.vectorised = VectorisedBacktest.of(data, settings)

    def curve(self, decisions: Decisions, exact: bool = False) -> Curve:
        """With `exact`, always use the engine. Raises OrderError if it refuses an order."""
        quick = None if exact else self.vectorised_curve(decisions)
        return quick or Curve.of(replay(decisions, self._data, self._settings))

    def curve_or_none(self, decisions: Decisions | None, exact: bool = False) -> Curve | None:
        """The same, but None if the code crashed before deciding or an order is refused."""
        try:
            return self.curve(decisions, exact) if decisions else None
        except OrderError:
            return None

    def calibrate(self, decisions: Decisions, exact: Curve) -> None:
        """Stop using the vectorised backtest if it disagrees with the engine on this run."""
        if not agrees(self.vectorised_curve(decisions), exact):
            self.vectorised = None

    def delayed(self, decisions: Decisions, result: Result) -> tuple[Curve, ...]:
        """Return the run's curve with every fill late by each of DELAYS."""
        placed = decisions.placed if isinstance(decisions, Orders) else None
        return tuple(
            self.vectorised_curve(decisions, n) or self._late(result, placed, n) for n in DELAYS
        )

    def vectorised_curve(self, decisions: Decisions, delay: int = 0) -> Curve | None:
        """Return None if these decisions need the engine."""
        if self.vectorised is None or not isinstance(decisions, Weights):
            return None
        return self.vectorised.curve(decisions.values, decisions.rebalance, delay)

    def _late(self, result: Result, placed: tuple[PlainOrder, ...] | None, bars: int) -> Curve:
        times = self._data.timeline.tolist()
        placed = placed or Orders.of(result.order_book.instructions).placed
        later = dict(zip(times, times[bars:], strict=False))
        orders = tuple((later[time], kind, terms) for time, kind, terms in placed if time in later)
        # At other prices, an order that was affordable may no longer be.
        settings = replace(result.settings, on_reject="record")
        return Curve.of(replay(Orders(orders), self._data, settings))
