"""The adapter for signal functions and event strategies."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from backtester import MarketData, Signal, Strategy, UsageError
from backtester.data.bar_table import BarTable
from backtester.engine import as_strategy
from backtester.results.result import with_fresh_models
from backtester.settings import Settings
from backtester.simulation import Simulation
from backtester.strategies.prepare import explaining_headers, sees_whole_table
from backtester.strategies.signal import Rebalance
from verify.identity.documents import is_agent, trial_key, with_defaults
from verify.inspection.lookback import LONG_TABLE, bars_reached
from verify.subjects.crash import USER_FAULTS
from verify.subjects.decisions import Decisions, Orders, Weights
from verify.subjects.subject import Description, TradingSubject

NEEDS_A_CLASS = "params= or a grid needs a class or a function, not an instance."


class StrategySubject(TradingSubject):
    """A signal function decides weights. An event strategy decides orders, as it submits them."""

    def describe(self, bar_table: BarTable) -> Description:
        with self.loaded() as (code, params):
            own, bound, rebalance = unpacked(self.source.name, code, params, self.rebalance)
            instance = partial(code, **params) if inspect.isclass(code) else None
            found = Description.of(own, bound, len(bar_table.timeline), rebalance, instance)
            # Only windows need the reach, and the stand-in must not outlive this copy of the code.
            is_event = hasattr(own, "on_market_event")
            is_lasting = found.may_stash or self.source.stale
            if len(bar_table.timeline) < LONG_TABLE or is_lasting or is_event:
                return found
            signal = build(code, params, self.rebalance)
            assert isinstance(signal, Signal)
            reach = bars_reached(partial(signal.function, **signal.params), bar_table)
            return replace(found, reach=reach)

    def identify(self) -> tuple[str, str]:
        """The keys are of the built strategy, so a class, an instance and a file share them."""
        with self.loaded() as (code, params), contextlib.suppress(*USER_FAULTS):
            strategy = build(code, params, self.rebalance)
            return trial_key(strategy), trial_key(strategy, compiled=True)
        return super().identify()

    def decide(self, data: MarketData, settings: Settings, until: int) -> Decisions:
        """An event strategy stops at `until`, so that invented prices cannot overdraw it."""
        with self.built(until) as strategy, explaining_headers(self.headers):
            if isinstance(strategy, Signal):
                return Weights(strategy.weights(data), data.symbols, strategy.rebalance)
            settings = with_fresh_models(settings)
            if settings.actions.all:  # an invented price may be lower than a later dividend
                settings = replace(settings, actions=settings.actions.until(data.until(until)))
            if settings.instruments:  # so that no later funding is within the code's reach
                settings = settings.with_funding_of(data.until(until))
            run = Simulation(data, strategy, settings)
            if (stop := int(data.timeline.searchsorted(until, "right"))) > run.first:
                run.run_until(stop)
        return orders_of(run)

    @contextlib.contextmanager
    def loaded(self) -> Iterator[tuple[Any, Mapping[str, Any]]]:
        with super().loaded() as (code, params):
            if is_agent(code):
                raise UsageError(
                    "An Agent is judged by verify_agent, which records its one run. In Python, "
                    "call verify.verify_agent(agent, prices, fees=..., slippage=...)."
                )
            yield code, params

    @contextlib.contextmanager
    def built(self, until: int) -> Iterator[Strategy]:
        """Yield a fresh strategy that will be run up to the time `until`."""
        with self.loaded() as (code, params):
            yield build(code, params, self.rebalance)


def params_for(code: object, params: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `params`, on top of those that a Signal object already has."""
    return {**code.params, **params} if isinstance(code, Signal) else params


def build(code: Any, params: Mapping[str, Any], rebalance: Rebalance) -> Strategy:
    if inspect.isclass(code):
        return as_strategy(code(**params))
    if isinstance(code, Signal) and params:
        return Signal(code.function, params_for(code, params), rebalance=code.rebalance)
    if not isinstance(code, Strategy):
        return Signal(code, params, rebalance=rebalance)
    if params:
        raise UsageError(NEEDS_A_CLASS)
    return code


def unpacked(
    name: str, code: Any, params: Mapping[str, Any], rebalance: Rebalance
) -> tuple[Any, dict[str, Any], Rebalance]:
    """Return the user's own code, its parameters with their defaults, and its rebalance schedule.

    Raises UsageError if the code cannot take these parameters or this schedule.
    """
    is_signal = not hasattr(code, "on_market_event")
    if inspect.isclass(code) and is_signal:
        raise UsageError(f"{code.__name__} has no on_market_event(event, data) method.")
    if rebalance is not None and not is_signal:
        raise UsageError("rebalance= is for signal functions. Remove it for this strategy.")
    if is_agent(code):
        return code.decide, code.terms, None
    if isinstance(code, Signal):
        return unpacked(name, code.function, params_for(code, params), code.rebalance)
    if not is_signal and not inspect.isclass(code):
        return build(code, params, None), {}, None
    if is_signal:
        as_strategy(code)
        rebalance = Signal(code, rebalance=rebalance).rebalance
    try:
        return code, with_defaults(code, params, given=is_signal), rebalance
    except TypeError as error:
        raise UsageError(
            f"{name} takes {inspect.signature(code)}, but: {error}. "
            "Check the names of its parameters."
        ) from None


def orders_of(run: Simulation) -> Orders:
    orders = Orders.of(run.order_book.instructions, stop=run.clock.tick + 1)
    return replace(orders, saw_whole_table=sees_whole_table(run.strategy))
