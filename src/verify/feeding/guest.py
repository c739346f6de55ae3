"""The worker's side of a fed run: the strategy, and stand-ins that ask the parent for its data.

The worker has the code and nothing of the market. It first reports the data that came with
the code, and then sends three kinds of message:

- a tuple is a question, such as `("array", "AAA", 20, "close", False)`, and gets an answer;
- a list ends a turn, with its orders, and gets the next bar;
- a Reply ends the run.
"""

import operator
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
import pandas as pd

from backtester import DataHandle, MarketEvent, Strategy
from backtester.core.times import TimeLike, to_timestamp
from backtester.data.bar_table import Floats
from backtester.events import Instruction
from backtester.isolation.origin import is_user_module
from backtester.isolation.serve import Dialogue
from verify.identity.hashes import user_functions
from verify.inspection.held import Held, find_held
from verify.subjects.adapters.strategies import StrategySubject
from verify.subjects.calls import Call, Handler, Reply
from verify.subjects.decisions import Orders
from verify.subjects.output import Output
from verify.tables.edits import WHOLE

Question: TypeAlias = tuple[Any, ...]
ACCOUNT = ("cash", "equity", "positions", "open_orders", "ended_orders", "kill_switch")
INDEXERS = ("iloc", "iat", "loc", "at", "values")
ROWS = 500  # stands in for the table's length, which the worker must not learn


class ErrorParts(NamedTuple):
    """An error as an answer. Its class may not unpickle, so it is sent in parts."""

    kind: type[Exception]
    args: tuple[Any, ...]
    fields: dict[str, Any]


@dataclass(frozen=True)
class FedStrategy(Dialogue):
    """Builds the strategy, and calls it on each bar that the parent sends."""

    subject: StrategySubject  # without its settings, which hold tables and actions
    allowed: tuple[Path, ...]
    columns: tuple[str, ...]  # the attributes in which `prepare` keeps a value for each bar
    constants: Mapping[str, Any]  # the other attributes that it sets

    def talk(self, exchange: Callable[[object], Any], request: object) -> Reply:
        turns: Any = _Turns(self, _Parent(exchange))
        no_table: Any = None
        return Handler(turns, no_table, self.allowed)(Call(WHOLE))


class _Parent:
    """Asks the parent. What was asked on one bar comes unasked with the next, to save trips."""

    now: pd.Timestamp

    def __init__(self, exchange: Callable[[object], Any]) -> None:
        self._exchange, self._lock = exchange, threading.Lock()
        self._answers: dict[Question, Any] = {}
        self._asked: dict[Question, None] = {}
        self._standing: list[Question] = []

    def exchange(self, message: object) -> Any:
        with self._lock:  # the strategy may ask from several threads
            return self._exchange(message)

    def next_bar(self, orders: Orders) -> MarketEvent | None:
        """End the turn with these orders. Return the next bar, or None after the last."""
        asked, self._asked = list(self._asked), {}
        changed = None if asked == self._standing else asked
        event, answers = self.exchange([orders.placed, changed])
        self._standing, self._answers = asked, dict(zip(asked, answers, strict=False))
        if event:
            self.now = event.timestamp
        return event  # type: ignore[no-any-return]

    def ask(self, *question: Any) -> Any:
        if question not in self._answers:
            self._answers[question] = self.exchange(question)
        self._asked[question] = None
        answer = self._answers[question]
        if type(answer) is ErrorParts:
            error = answer.kind.__new__(answer.kind, *answer.args)
            vars(error).update(answer.fields)
            raise error
        return answer.copy() if isinstance(answer, np.ndarray | pd.DataFrame) else answer

    def trespass(self, name: str) -> NoReturn:
        """Report a use of something that a stand-in lacks. The parent then ends this process."""
        self.exchange(("private", name))
        raise AttributeError(name)


@dataclass(frozen=True)
class _Turns:
    """The run, in the shape of a Subject, so that it is watched and silenced as any call is."""

    guest: FedStrategy
    parent: _Parent

    def observe(self, _: None, until: int) -> Output:
        parent, guest = self.parent, self.guest
        with guest.subject.built(until) as strategy:
            parent.exchange(_data_beside(strategy))
            stand_ins = {name: _Column(parent, (name,)) for name in guest.columns}
            if made := {**guest.constants, **stand_ins}:
                vars(strategy).update(made)
            handle, nothing = _Handle(parent), Orders(())
            orders = nothing
            while event := parent.next_bar(orders):
                answer = strategy.on_market_event(event, handle)
                answer = [answer] if isinstance(answer, Instruction) else answer
                orders = nothing if answer is None else Orders.of(answer)
        return Output(np.zeros(0, np.int64), {})


def _data_beside(strategy: Strategy) -> list[Held]:
    """Return the data in the user's modules, even where the code does not mention it."""
    spaces = [function.__globals__ for function in user_functions(strategy)]
    modules = [*sys.modules.values(), *(value for space in spaces for value in space.values())]
    spaces += [vars(m) for m in modules if isinstance(m, ModuleType) and is_user_module(m)]
    roots = {
        f"{space.get('__name__')}.{name}": value
        for space in spaces
        for name, value in space.items()
        if not name.startswith("__")
    }
    return find_held(roots, ROWS)


class _Handle(DataHandle):
    """A DataHandle with no data behind it."""

    __slots__ = ("__parent",)

    def __init__(self, parent: _Parent) -> None:
        self.__parent = parent

    def __getattr__(self, name: str) -> NoReturn:
        self.__parent.trespass(f"data.{name}")

    @property
    def now(self) -> pd.Timestamp:
        return self.__parent.now

    @property
    def account(self) -> Any:
        return _Account(self.__parent)

    def count(self, symbol: str) -> int:
        return self.__parent.ask("count", symbol)  # type: ignore[no-any-return]

    def array(self, symbol: str, n: int, field: str = "close", *, adjusted: bool = False) -> Floats:
        return self.__parent.ask("array", symbol, n, field, adjusted)  # type: ignore[no-any-return]

    def history(
        self, symbol: str, n: int, end: TimeLike | None = None, *, adjusted: bool = False
    ) -> pd.DataFrame:
        last = None if end is None else to_timestamp(end, "end").isoformat()
        return self.__parent.ask("history", symbol, n, last, adjusted)  # type: ignore[no-any-return]

    def panel(self, n: int, field: str = "close", *, adjusted: bool = False) -> pd.DataFrame:
        return self.__parent.ask("panel", n, field, adjusted)  # type: ignore[no-any-return]

    def table(self, name: str) -> pd.DataFrame:
        return self.__parent.ask("table", name)  # type: ignore[no-any-return]


class _Account:
    def __init__(self, parent: _Parent) -> None:
        self.__parent = parent

    def __getattr__(self, name: str) -> Any:
        if name not in ACCOUNT:
            self.__parent.trespass(f"data.account.{name}")
        answer = self.__parent.ask("account", name)
        return MappingProxyType(answer) if name == "positions" else answer


class _Column:
    """Stands in for a list, array, Series, DataFrame, dict or set that `prepare` made.

    It collects names and a row until they pick a value. It need not be faithful: if the strategy
    decides otherwise with it, the strategy is probed instead.
    """

    def __init__(self, parent: _Parent, names: tuple[str, ...], row: Any = None) -> None:
        self.__parent, self.__names, self.__row = parent, names, row

    def __getattr__(self, name: str) -> Any:
        return self if name in INDEXERS else self[name]

    def __getitem__(self, key: Any) -> Any:
        names, row = self.__names, self.__row
        for part in key if isinstance(key, tuple) else [key]:
            if isinstance(part, str):
                names += (str(part),)
            else:
                row = _row(part) if row is None else self.__refuse()
        found = None if row is None else self.__parent.exchange(("prepared", names, row))
        if found is None:
            return _Column(self.__parent, names, row)
        return found[0] if found else self.__refuse()

    def get(self, key: Any, default: Any = None) -> Any:
        if not isinstance(key, pd.Timestamp):
            self.__refuse()
        found = self.__parent.exchange(("prepared", self.__names, _row(key)))
        return found[0] if found else default

    def __contains__(self, key: Any) -> bool:
        return self.get(key) is not None

    def __refuse(self, *_: object) -> NoReturn:
        self.__parent.trespass(f"self.{self.__names[0]}")

    __len__ = __iter__ = __eq__ = __call__ = __refuse


def _row(key: Any) -> tuple[Any, ...]:
    if isinstance(key, pd.Timestamp):
        return "time", key.value
    if isinstance(key, slice):
        is_closed = key.stop is not None and key.step is None
        return (
            "slice",
            operator.index(key.start or 0),
            operator.index(key.stop) if is_closed else -1,
        )
    return "position", operator.index(key)
