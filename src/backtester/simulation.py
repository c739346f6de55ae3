"""The event loop."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from decimal import Decimal
from types import MappingProxyType
from typing import Any, TypeAlias

import pandas as pd

from backtester.accounting.interest import Interest
from backtester.accounting.portfolio import Portfolio
from backtester.core.errors import ProbationError, UsageTypeError
from backtester.core.times import format_time
from backtester.data import Clock, ClockError, DataHandle, MarketData
from backtester.data.handle import Account
from backtester.data.published import PublishedRows
from backtester.events import EventQueue, Instruction, MarketEvent, OrderEvent, market_events
from backtester.execution.carry import Carry
from backtester.execution.clearing import Clearing
from backtester.execution.corporate_actions import CorporateActions
from backtester.execution.matching import Matcher
from backtester.execution.order_entry import OrderEntry
from backtester.execution.overlap import Overlap
from backtester.execution.run_state import RunState
from backtester.execution.venue import Venue
from backtester.execution.watch import EquityWatch
from backtester.orders import OrderBook, OrderStatus
from backtester.risk.monitor import RiskMonitor
from backtester.settings import Settings
from backtester.strategies import BuyAndHold, Signal
from backtester.strategies.prepare import prepare
from backtester.strategies.protocol import Strategy

# Jumping ahead restarts the stream of bars, which costs about as much as playing this many.
WORTH_SKIPPING = 8

Handler: TypeAlias = Callable[[MarketEvent], None]


class SimulatedAccount:
    """The strategy's read-only view of the simulated account, as of the present close."""

    __slots__ = ("_order_book", "_portfolio", "_risk")

    def __init__(self, portfolio: Portfolio, order_book: OrderBook, risk: RiskMonitor) -> None:
        self._portfolio, self._order_book, self._risk = portfolio, order_book, risk

    @property
    def cash(self) -> Decimal:
        return self._portfolio.cash

    @property
    def equity(self) -> Decimal:
        return self._portfolio.equity

    @property
    def positions(self) -> Mapping[str, Decimal]:
        """Quantity by symbol: negative when short, absent when flat."""
        return MappingProxyType(self._portfolio.held)

    @property
    def open_orders(self) -> tuple[OrderStatus, ...]:
        return tuple(order.status() for order in self._order_book.open.values())

    @property
    def ended_orders(self) -> tuple[OrderStatus, ...]:
        """Those filled, denied or otherwise ended since the strategy was last called."""
        return tuple(order.status() for order in self._order_book.ended)

    @property
    def kill_switch(self) -> str | None:
        """Why the kill switch is on, if it is."""
        return self._risk.tripped


class _Ruin(Exception):
    """Equity is gone, so the rest of the bar is not played."""


class DirectStrategy(ABC):
    """A strategy that submits its orders itself, so that it learns at once of a refusal."""

    @abstractmethod
    def adapted(self, settings: Settings) -> Settings:
        """Return the settings that it needs to run with."""

    @abstractmethod
    def start(self, run: "Simulation") -> Strategy:
        """Return the strategy to call on each bar. Clean-up can be left in `run.at_end`."""


class PlannedStrategy(ABC):
    """A strategy that knows beforehand on which bars it acts, so the loop may jump the others.

    The simulation's handlers are not called on those bars either.
    """

    @abstractmethod
    def idle_bars(self) -> int:
        """Return how many bars it will do nothing on, after the one that it was last called on."""

    @abstractmethod
    def skip(self, bars: int) -> None:
        """Note that the loop has jumped over this many idle bars."""


Skipper: TypeAlias = Signal | BuyAndHold | PlannedStrategy


class Simulation:
    """One pass of one strategy over bars that are already cut at `end`.

    The Engine adds the snapshot, the Result and the callbacks. Baselines and probes need none of
    those, so they run this directly.

    Args:
        data: The bars.
        strategy: What is called at each close.
        settings: The run's checked arguments.
        account: What the strategy sees as `data.account`. By default it is the simulated account,
            `self.account`.
        **handlers: Functions that replace the simulation's own work, each named after one of
            `EventQueue.STAGES`. They are called with the MarketEvent of every bar played.
    """

    def __init__(
        self,
        data: MarketData,
        strategy: Strategy,
        settings: Settings,
        account: Account | None = None,
        **handlers: Handler,
    ) -> None:
        strategy = strategy.for_one_run() if isinstance(strategy, Signal | BuyAndHold) else strategy
        self.data, self.strategy, self.settings = data, strategy, settings
        self.first = settings.first_bar(data)
        self.clock = Clock(data)
        multipliers = {s: each.multiplier for s, each in (settings.instruments or {}).items()}
        self.portfolio = Portfolio(settings.initial_cash, data, self.first, multipliers)
        self.order_book = OrderBook(data.zone)
        self.risk = RiskMonitor(settings.limits, settings.initial_cash)
        self.schedule = settings.schedule(data)
        self.started = self.finished = self.ruined = False
        self._failure: Exception | None = None
        self.at_end = ExitStack()
        self.tables = {
            name: PublishedRows(name, table, data) for name, table in settings.tables.items()
        }
        self.account = SimulatedAccount(self.portfolio, self.order_book, self.risk)
        self.handle = DataHandle(self.clock, account or self.account, self.schedule, self.tables)
        self.decisions: list[Instruction] = []  # what the strategy returned on its latest turn
        self._handlers = handlers
        self._bars = market_events(data, self.first)

    def run(self) -> "Simulation":
        self.run_until(len(self.data.timeline))
        return self

    def step(self) -> bool:
        return self.run_until(self._next_tick + 1)

    def run_until(self, stop: int) -> bool:
        """Play the bars before position `stop` of the timeline. Return False if none was left."""
        if self._failure is not None:
            raise self._failure
        if self.finished or self._next_tick >= len(self.data.timeline):
            return False
        try:
            if not self.started:
                self._start()
            self._play(min(stop, len(self.data.timeline)))
        except BaseException as error:
            # Half a bar has happened, so going on would give wrong results.
            stopped = ProbationError("This run was interrupted. Build a new Engine to run again.")
            self._failure = error if isinstance(error, Exception) else stopped
            self._finish(f"the run was aborted by {type(error).__name__}")
            raise
        if self.ruined:
            self._finish("the account was ruined")
        elif self._next_tick == len(self.data.timeline):
            self._finish("the data ended first")
        return True

    def kill(self, reason: str) -> None:
        """Trip the kill switch by hand."""
        self.risk.trip(self.clock.now if self.started else None, "kill_switch", reason)
        self.portfolio.clear_until = 0

    @property
    def _next_tick(self) -> int:
        return max(self.clock.tick + 1, self.first)

    def _start(self) -> None:
        self.started = True
        self.settings = prepare(self.strategy, self.data, self.settings)
        if isinstance(self.strategy, DirectStrategy):
            self.settings = self.strategy.adapted(self.settings)
        self.venue = Venue(self.clock, self.settings, self.portfolio.position)
        portfolio, orders, rates = self.portfolio, self.order_book, self.settings.risk_free
        terms = self.venue.terms
        overlap = Overlap(self.clock, orders, portfolio, terms) if self.data.overlaps else None
        state = RunState(self.venue, portfolio, orders, self.risk, self.settings, overlap)
        interest = Interest(rates, self.data.index[self.first :]) if rates else None
        self.carry = Carry(portfolio, self.venue, interest, self.first)
        self._clearing = None if terms.is_cash else Clearing(state, self.first)
        self.order_entry = OrderEntry(state, self.decisions)
        self._matcher = Matcher(state, self.carry, self._clearing)
        self._watch = EquityWatch(state, self.first)
        self._scheduled = sorted(
            {*self.schedule.by_tick, *(self._clearing.ticks if self._clearing else ())}
        )
        self._corporate_actions = CorporateActions(state, self.schedule, self.first)
        if isinstance(self.strategy, DirectStrategy):
            self.strategy = self.strategy.start(self)

    def _finish(self, reason: str) -> None:
        self.finished = True
        self.order_book.close(reason)
        self.at_end.close()

    def _stages(self) -> list[tuple[object, Handler]]:
        """Return each stage's work and its handler, in the order of the EventQueue.

        The work is a live collection, such as the open orders. The loop passes over a stage while
        that is empty, which saves a call on most bars.
        """
        # `kill` can start the risk monitor in mid-run, and records a breach when it does.
        stages: dict[str, tuple[object, Handler]] = {
            "open": (
                self._clearing or self.schedule.by_tick or self.risk.active or self.risk.breaches,
                self._open,
            ),
            "fills": (self._clearing or self.order_book.open, self._matcher.match),
            "close": (True, self._close),
            "market": (True, self.decide),
            "orders": (self.decisions, self.order_entry.submit_decisions),
        }
        return EventQueue.in_order(stages | {n: (True, h) for n, h in self._handlers.items()})

    def _play(self, stop: int) -> None:
        """For each bar: accrue interest and borrow fees, move the clock, and play the stages."""
        clock, portfolio, stages = self.clock, self.portfolio, self._stages()
        tick, orders, first = self._next_tick, self.order_book, self.first
        accrues = bool(self.settings.risk_free or self.settings.margin)
        skipper = None if self.carry.has_funding else _as_skipper(self.strategy, self._handlers)
        try:
            while tick < stop:
                bar = next(self._bars)
                if (accrues or portfolio.shorts) and tick > first:
                    self.carry.accrue(tick - 1)
                clock.tick, clock.time = tick, bar.timestamp
                for work, handle in stages:
                    if work:
                        handle(bar)
                tick += 1
                if skipper and not orders.open:
                    tick = self._skip_idle_bars(skipper, tick, stop)
        except _Ruin:
            self.ruined = True

    def _open(self, bar: MarketEvent) -> None:
        if self.clock.tick in self.schedule.by_tick:
            self._corporate_actions.apply_due()
        if self._clearing:
            self._clearing.undo_roll_gaps()
            self.carry.before_fills()
        if self.clock.tick >= self.portfolio.clear_until:
            self._watch.check_open()
            if self.risk.tripped:
                self.order_entry.halt_at_open()

    def _close(self, bar: MarketEvent) -> None:
        portfolio = self.portfolio
        portfolio.mark()
        if self.clock.tick >= portfolio.clear_until:
            if not self._watch.check_close():
                raise _Ruin
            if self.risk.tripped:
                self.order_entry.halt_at_close()

    def _skip_idle_bars(self, skipper: Skipper, tick: int, stop: int) -> int:
        """Jump over the bars on which only interest and fees accrue, and return the next tick."""
        if (idle := skipper.idle_bars()) < WORTH_SKIPPING:
            return tick
        at = bisect_right(self._scheduled, tick - 1)
        last = stop - 1  # always played, so that the clock ends there
        wake = min(tick + idle, last, *self._scheduled[at : at + 1])
        if wake > max(tick, self.portfolio.clear_until):
            self._watch.look_ahead(wake - tick + 2)
        if (wake := min(wake, self.portfolio.clear_until)) <= tick:
            return tick
        skipper.skip(wake - tick)
        self.carry.hold(tick, wake)
        self._bars = market_events(self.data, wake)
        return wake

    def decide(self, bar: MarketEvent) -> None:
        """Call the strategy, and keep the instructions that it returns in `decisions`."""
        if self.decisions:
            self.decisions.clear()
        try:
            answer: Any = self.strategy.on_market_event(bar, self.handle)
            if answer is not None:
                self.decisions += answer if type(answer) is list else _as_list(answer)
        finally:
            if self.clock.violation is not None:
                raise self.clock.violation
        if self.order_book.ended:
            self.order_book.ended.clear()
        if answer is not None:
            for decision in self.decisions:
                if type(decision) is not OrderEvent or decision.timestamp is not bar.timestamp:
                    _require_dated(decision, bar.timestamp)


def _as_list(answer: object) -> list[Any]:
    if isinstance(answer, Iterable) and not isinstance(answer, str | Mapping):
        return list(answer)
    return [answer]


def _require_dated(decision: object, now: pd.Timestamp) -> None:
    if not isinstance(decision, Instruction):
        raise UsageTypeError(
            f"on_market_event must return orders and targets, or None, not {decision!r}. "
            "For weights, return [TargetEvent(event.timestamp, weights)]."
        )
    if decision.timestamp != now:
        raise ClockError(
            f"'{decision}' is dated {format_time(decision.timestamp)}, but it is "
            f"{format_time(now)}. Date every order with event.timestamp."
        )


def _as_skipper(strategy: Strategy, handlers: Mapping[str, Handler]) -> Skipper | None:
    """Return the strategy if it can tell when it will next act. One with an override cannot."""
    if isinstance(strategy, PlannedStrategy):
        return strategy
    method = getattr(strategy.on_market_event, "__func__", None)
    is_ours = not handlers and method in (Signal.on_market_event, BuyAndHold.on_market_event)
    return strategy if is_ours and isinstance(strategy, Signal | BuyAndHold) else None
