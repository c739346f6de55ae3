"""The event loop."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack

from backtester.account import Account
from backtester.data import Clock, ClockError, DataHandle, MarketData
from backtester.data.calendar import Schedule
from backtester.data.published import Releases
from backtester.errors import ProbationError, UsageTypeError
from backtester.events import (
    EventQueue,
    FillEvent,
    Instruction,
    MarketEvent,
    market_events,
)
from backtester.execution.books import Books
from backtester.execution.broker import Broker
from backtester.execution.desk import Desk
from backtester.execution.orders import OrderBook
from backtester.execution.registrar import Registrar
from backtester.execution.tape import Tape
from backtester.portfolio import Portfolio
from backtester.risk.guard import Guard
from backtester.settings import Settings
from backtester.strategies import BuyAndHold, Signal
from backtester.strategies.prepare import prepare
from backtester.strategy import Strategy
from backtester.times import spell_time

# Restarting the stream of bars costs about as much as playing this many.
WORTH_SKIPPING = 8


class Operator(ABC):
    """A strategy that works the desk itself, so as to hear at once of an order's refusal."""

    @abstractmethod
    def adapted(self, settings: Settings) -> Settings: ...

    @abstractmethod
    def start(self, run: "Simulation") -> Strategy:
        """What takes this run's turns. It may leave things to be closed in `run.at_end`."""


class Simulation:
    """One pass of one strategy over bars that are already cut at `end`.

    The Engine adds the snapshot, the Result and the callbacks. Baselines and probes need none
    of those, so they run this directly.
    """

    _broker: Broker
    _registrar: Registrar
    desk: Desk
    tape: Tape

    def __init__(self, data: MarketData, strategy: Strategy, settings: Settings) -> None:
        self.data, self.strategy, self.settings = data, strategy, settings
        self.first = settings.first_bar(data)
        self.clock = Clock(data)
        self.portfolio = Portfolio(settings.initial_cash, data, self.first)
        self.book = OrderBook()
        self.guard = Guard(settings.limits, settings.initial_cash)
        self.schedule = Schedule(settings.actions, data, settings.delist_after)
        self._action_ticks = sorted(self.schedule.by_tick)
        self.started = self.finished = self.ruined = False
        self._failure: Exception | None = None
        self.at_end = ExitStack()
        self.tables = {name: Releases(name, table, data) for name, table in settings.tables.items()}
        account = Account(self.portfolio, self.book, self.guard)
        self.handle = DataHandle(self.clock, account, self.schedule, self.tables)
        self._queue = EventQueue(market_events(data, self.first))

    def run(self) -> "Simulation":
        self.run_until(len(self.data.timeline))
        return self

    def step(self) -> bool:
        return self.run_until(self._next_tick + 1)

    def run_until(self, stop: int) -> bool:
        """Play the bars before this position in the timeline. False if the run was over."""
        if self._failure is not None:
            raise self._failure
        if self.finished or self._queue.next_market is None:
            return False
        try:
            if not self.started:
                self._start()
            self._play(stop)
        except BaseException as error:
            # Half a bar has happened, so going on would keep false books.
            stopped = ProbationError("This run was interrupted. Build a new Engine to run again.")
            self._failure = error if isinstance(error, Exception) else stopped
            self._finish(f"the run was aborted by {type(error).__name__}")
            raise
        if self.ruined:
            self._finish("the account was ruined")
        elif self._queue.next_market is None:
            self._finish("the data ended first")
        return True

    @property
    def _next_tick(self) -> int:
        return max(self.clock.tick + 1, self.first)

    def _start(self) -> None:
        self.started = True
        self.settings = prepare(self.strategy, self.data, self.settings)
        if isinstance(self.strategy, Operator):
            self.settings = self.strategy.adapted(self.settings)
        self.tape = Tape(self.clock, self.settings)
        books = Books(self.tape, self.portfolio, self.book, self.guard, self.settings)
        self.desk, self._broker = Desk(books), Broker(books, self._settle)
        self._registrar = Registrar(books, self.schedule, self.first)
        if isinstance(self.strategy, Operator):
            self.strategy = self.strategy.start(self)

    def _finish(self, reason: str) -> None:
        self.finished = True
        self.book.close(reason)
        self.at_end.close()

    def _play(self, stop: int) -> None:
        clock, queue, book, guard = self.clock, self._queue, self.book, self.guard
        portfolio, shorting, actions = self.portfolio, self.settings.shorting, self.schedule.by_tick
        tick, sleeper = self._next_tick, _as_sleeper(self.strategy)
        while tick < stop and (bar := queue.next_market) is not None:
            if shorting and bar.previous is not None:
                self._broker.charge_borrow(bar.timestamp.value - bar.previous.value)
            clock.move(tick, bar.timestamp)
            if tick in actions:
                self._registrar.apply_due()
            if guard.active:
                self.desk.watch_open()
            if book.open:
                self._broker.match()
            queue.pop()  # the bar closes
            portfolio.mark()
            if portfolio.can_be_ruined and portfolio.equity <= 0:
                self.ruined = True
                return
            if guard.active:
                self.desk.watch_close()
            decisions = self._decide(bar)
            book.ended.clear()
            if decisions:
                self._submit(decisions)
            tick += 1
            if sleeper and not (book.open or guard.active or portfolio.can_be_ruined):
                tick, queue = self._skip_idle_bars(sleeper, tick, stop), self._queue

    def _skip_idle_bars(self, sleeper: Signal | BuyAndHold, tick: int, stop: int) -> int:
        """With no order, limit or debt to watch, a bar that nobody acts on only adds a close."""
        if (idle := sleeper.idle_bars()) < WORTH_SKIPPING:
            return tick
        at = bisect_right(self._action_ticks, tick - 1)
        last = min(stop, len(self.data.timeline)) - 1  # is played, to bring the clock there
        wake = min(tick + idle, last, *self._action_ticks[at : at + 1])
        if wake <= tick:
            return tick
        sleeper.skip(wake - tick)
        self.portfolio.mark(wake - tick)
        self._queue = EventQueue(market_events(self.data, wake))
        return wake

    def _settle(self, fill: FillEvent) -> None:
        self._queue.push(fill)
        self.portfolio.book(self._queue.pop())  # type: ignore[arg-type]

    def _submit(self, decisions: Sequence[object]) -> None:
        for decision in decisions:
            self._queue.push(self._dated_now(decision))
        for _ in decisions:
            self.desk.submit(self._queue.pop())  # type: ignore[arg-type]

    def _decide(self, bar: MarketEvent) -> list[object] | None:
        try:
            answer: object = self.strategy.on_market_event(bar, self.handle)
            if answer is None or type(answer) is list:
                return answer
            if isinstance(answer, Iterable) and not isinstance(answer, str | Mapping):
                return list(answer)
            return [answer]
        finally:
            if self.clock.violation is not None:
                raise self.clock.violation

    def _dated_now(self, decision: object) -> Instruction:
        if not isinstance(decision, Instruction):
            raise UsageTypeError(
                f"on_market_event must return orders and targets, or None, not {decision!r}. "
                "For weights, return [TargetEvent(event.timestamp, weights)]."
            )
        now = self.clock.now
        if decision.timestamp is not now and decision.timestamp != now:
            raise ClockError(
                f"'{decision}' is dated {spell_time(decision.timestamp)}, but it is "
                f"{spell_time(now)}. Date every order with event.timestamp."
            )
        return decision


def _as_sleeper(strategy: Strategy) -> Signal | BuyAndHold | None:
    """Our own strategies can tell when they will next act. One that a user has altered cannot."""
    method = getattr(strategy.on_market_event, "__func__", None)
    is_ours = method in (Signal.on_market_event, BuyAndHold.on_market_event)
    return strategy if is_ours and isinstance(strategy, Signal | BuyAndHold) else None
