"""Signal functions and event strategies as subjects."""

import contextlib
import inspect
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from backtester import MarketData, Signal, Strategy, TargetEvent, UsageError
from backtester.data.sheet import Floats, Sheet
from backtester.engine import as_strategy
from backtester.events import ORDER_PRICES, CancelEvent, Instruction
from backtester.result import unused
from backtester.settings import Settings
from backtester.simulation import Simulation
from backtester.strategies.prepare import Headers, explaining_headers, sees_whole_table
from backtester.strategies.signal import Rebalance
from verify.subjects.ledger import as_plain
from verify.subjects.loading import Source
from verify.subjects.output import Output
from verify.subjects.subject import Description


class StrategySubject:
    """A signal is observed by its weights, an event strategy by its orders as submitted."""

    def __init__(
        self, source: Source, rebalance: Rebalance, settings: Settings, data: MarketData
    ) -> None:
        self.source, self.rebalance, self.settings = source, rebalance, settings
        self._headers = Headers.of(data)

    def describe(self, sheet: Sheet) -> Description:
        with self.source.fresh() as (code, params):
            bound, rows = self._bound_params(code, params), len(sheet.timeline)
            if not isinstance(code, Signal):
                build = partial(code, **params) if inspect.isclass(code) else None
                return Description.of(code, bound, rows, self.rebalance, build)
            bound = self._bound_params(code.function, code.params)
            return Description.of(code.function, bound, rows, code.rebalance)

    def _bound_params(self, code: Any, params: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters with their defaults. Refuses any that the code cannot take."""
        if inspect.isclass(code) and not hasattr(code, "on_market_event"):
            raise UsageError(f"{code.__name__} has no on_market_event(event, data) method.")
        is_signal = not hasattr(code, "on_market_event")
        if self.rebalance is not None and not is_signal:
            raise UsageError("rebalance= is for signal functions. Remove it for this strategy.")
        if not inspect.isclass(code):
            as_strategy(code)
            if not is_signal:
                if params:
                    raise UsageError("params= needs a class or a function, not an instance.")
                return {}
        Signal(code, rebalance=self.rebalance)
        signature = inspect.signature(code)
        try:
            bound = signature.bind(*[None] * is_signal, **dict(sorted(params.items())))
        except TypeError as error:
            raise UsageError(
                f"{self.source.name} takes {signature}, but: {error}. Check params= (--param)."
            ) from None
        bound.apply_defaults()
        return dict(list(bound.arguments.items())[is_signal:])

    @contextlib.contextmanager
    def _strategy(self) -> Iterator[Strategy]:
        with self.source.fresh() as (code, params):
            if inspect.isclass(code):
                yield as_strategy(code(**params))
            elif isinstance(code, Strategy):
                yield code
            else:
                yield Signal(code, params, rebalance=self.rebalance)

    def observe(self, sheet: Sheet, until: int) -> Output:
        """An event strategy stops at `until`, so that an invented future cannot overdraw it."""
        data = MarketData.of_sheet(sheet)
        with self._strategy() as strategy, explaining_headers(self._headers):
            if isinstance(strategy, Signal):
                weights = strategy.weights(data)
                return _weights(weights, data, self.settings.first_bar(data), strategy.rebalance)
            run = Simulation(data, strategy, unused(self.settings))
            for _ in range(run.first, int(data.timeline.searchsorted(until, "right"))):
                run.step()
        return _orders(run)


def _weights(weights: Floats, data: MarketData, first: int, rebalance: Rebalance) -> Output:
    names = (f"the weight of {symbol}" for symbol in data.symbols)
    channels = dict(zip(names, np.nan_to_num(weights[first:]).T, strict=True))
    record = {"weights": weights, "symbols": data.symbols, "rebalance": rebalance}
    return Output(data.timeline[first:], channels, record=record)


def _orders(run: Simulation) -> Output:
    times = run.data.timeline[run.first : run.clock.tick + 1]
    channels: dict[str, Floats] = defaultdict(lambda: np.zeros(len(times)))
    repeats: Counter[tuple[int, str]] = Counter()
    for event in run.book.instructions:
        bar = int(times.searchsorted(event.timestamp.value))
        for name, value in _numbers(event):
            repeats[bar, name] += 1
            ordinal = f" (no. {repeats[bar, name]})" if repeats[bar, name] > 1 else ""
            channels[name + ordinal][bar] = value
    return Output(
        times,
        dict(channels),
        record={
            "orders": list(map(as_plain, run.book.instructions)),
            "prepared": sees_whole_table(run.strategy),
        },
    )


def _numbers(event: Instruction) -> Iterator[tuple[str, float]]:
    if isinstance(event, TargetEvent):
        yield from ((f"the target for {s}", float(w)) for s, w in event.weights.items())
        yield "the number of targets", 1.0
    elif isinstance(event, CancelEvent):
        yield f"the request to {event}", 1.0
    else:
        order = f"the {'day ' * (event.time_in_force == 'day')}order to {event.side} {event.symbol}"
        yield order, float(event.quantity)
        for term in ORDER_PRICES:
            yield f"the {term} of {order}", float(getattr(event, term) or 0)
