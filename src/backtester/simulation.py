"""The event loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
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
from backtester.strategies.prepare import prepare
from backtester.strategy import Strategy
from backtester.times import spell_time
from backtester.valuation import Valuer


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
        self.portfolio = Portfolio(settings.initial_cash, data.index[self.first :])
        self.book = OrderBook()
        self.guard = Guard(settings.limits, settings.initial_cash)
        self.schedule = Schedule(settings.actions, data, settings.delist_after)
        self.started = self.finished = self.ruined = False
        self._failure: Exception | None = None
        self.at_end = ExitStack()
        self.tables = {name: Releases(name, table, data) for name, table in settings.tables.items()}
        account = Account(self.portfolio, self.book, self.guard)
        self.handle = DataHandle(self.clock, account, self.schedule, self.tables)
        self._valuer = Valuer(self.clock)
        self._queue = EventQueue(market_events(data, self.first))

    def run(self) -> "Simulation":
        while self.step():
            pass
        return self

    def step(self) -> bool:
        if self._failure is not None:
            raise self._failure
        bar = self._queue.next_market
        if self.finished or bar is None:
            return False
        try:
            if not self.started:
                self._start()
            self._advance(bar)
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

    def _start(self) -> None:
        self.started = True
        self.settings = prepare(self.strategy, self.data, self.settings)
        if isinstance(self.strategy, Operator):
            self.settings = self.strategy.adapted(self.settings)
        self.tape = Tape(self.clock, self.settings)
        books = Books(self.tape, self.portfolio, self.book, self.guard, self.settings)
        self.desk, self._broker = Desk(books), Broker(books)
        self._registrar = Registrar(books, self.schedule, self.first)
        if isinstance(self.strategy, Operator):
            self.strategy = self.strategy.start(self)

    def _finish(self, reason: str) -> None:
        self.finished = True
        self.book.close(reason)
        self.at_end.close()

    def _advance(self, bar: MarketEvent) -> None:
        if self.settings.shorting and bar.previous is not None:
            self._broker.charge_borrow(bar.timestamp.value - bar.previous.value)
        self.clock.advance(bar.timestamp)
        if self.clock.tick in self.schedule.by_tick:
            self._registrar.apply_due()
        if self.guard.active:
            self.desk.watch_open()
        if self.book.open:
            for fill in self._broker.match():
                self._queue.push(fill)
                self._handle_next()
        self._handle_next()

    def _handle_next(self) -> None:
        event = self._queue.pop()
        if isinstance(event, MarketEvent):
            self._close_bar(event)
        elif isinstance(event, FillEvent):
            self.portfolio.book(event)
        else:
            self.desk.submit(event)

    def _close_bar(self, bar: MarketEvent) -> None:
        portfolio = self.portfolio
        portfolio.mark(self._valuer.value(portfolio.held))
        if portfolio.equity <= 0:
            self.ruined = True
            return
        if self.guard.active:
            self.desk.watch_close()
        decisions = self._decide(bar)
        self.book.ended.clear()
        if decisions:
            for decision in decisions:
                self._queue.push(self._dated_now(decision))
            for _ in decisions:
                self._handle_next()

    def _decide(self, bar: MarketEvent) -> list[object] | None:
        try:
            answer = self.strategy.on_market_event(bar, self.handle)
            if answer is None:
                return None
            many = isinstance(answer, Iterable) and not isinstance(answer, str | Mapping)
            return list(answer) if many else [answer]  # type: ignore[arg-type]
        finally:
            if self.clock.violation is not None:
                raise self.clock.violation

    def _dated_now(self, decision: object) -> Instruction:
        if not isinstance(decision, Instruction):
            raise UsageTypeError(
                f"on_market_event must return orders and targets, or None, not {decision!r}. "
                "For weights, return [TargetEvent(event.timestamp, weights)]."
            )
        if decision.timestamp != self.clock.now:
            raise ClockError(
                f"'{decision}' is dated {spell_time(decision.timestamp)}, but it is "
                f"{spell_time(self.clock.now)}. Date every order with event.timestamp."
            )
        return decision
