"""The strategy's only window on the market."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Protocol

import numpy as np
import pandas as pd

from backtester.core.errors import UsageError
from backtester.core.money import to_count
from backtester.core.times import TimeLike, in_zone, nanos_of, to_timestamp
from backtester.data.action_schedule import ActionSchedule
from backtester.data.bar_table import FIELDS, Floats
from backtester.data.clock import Clock
from backtester.data.errors import InsufficientHistoryError, LookaheadError
from backtester.data.published import PublishedRows
from backtester.orders import OrderStatus


class Account(Protocol):
    """What a strategy may know of its own account, simulated or live, as of the present close."""

    @property
    def cash(self) -> Decimal: ...

    @property
    def equity(self) -> Decimal: ...

    @property
    def positions(self) -> Mapping[str, Decimal]:
        """Quantity by symbol: negative when short, absent when flat."""

    @property
    def open_orders(self) -> tuple[OrderStatus, ...]:
        """An OrderStatus for each order that is still working."""

    @property
    def ended_orders(self) -> tuple[OrderStatus, ...]:
        """An OrderStatus for each order that has ended since the strategy was last called."""

    @property
    def kill_switch(self) -> str | None:
        """Why the kill switch is on, if it is."""


class DataHandle:
    """A strategy's view of the market: the bars that have closed, and nothing later.

    It is the `data` in `on_market_event(event, data)`. Every answer is a copy.

    Example:
        >>> from backtester import Engine, FixedBpsSlippage, FlatCommission
        >>> from backtester.data.synthetic import random_walk
        >>> class Reader:
        ...     def on_market_event(self, event, data):
        ...         if data.count("ASSET") >= 3:
        ...             print(data.now.date(), data.history("ASSET", 3).shape, data.account.cash)
        >>> costs = {"fees": FlatCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> _ = Engine(random_walk(3), Reader(), initial_cash=10_000, **costs).run()
        2015-01-07 (3, 5) 10000
    """

    __slots__ = ("_account", "_actions", "_clock", "_data", "_tables", "_unbroken")

    def __init__(
        self,
        clock: Clock,
        account: Account,
        actions: ActionSchedule,
        tables: Mapping[str, PublishedRows],
    ) -> None:
        self._clock, self._account, self._actions, self._tables = clock, account, actions, tables
        self._data, self._unbroken = clock.data, clock.data.unbroken

    @property
    def now(self) -> pd.Timestamp:
        """The time of the bar that has just closed."""
        return self._clock.now

    @property
    def account(self) -> Account:
        """The strategy's own account, read-only.

        It has `cash`, `equity`, `positions`, `open_orders`, `ended_orders` and `kill_switch`.
        """
        return self._account

    def count(self, symbol: str) -> int:
        """Count a symbol's closed bars.

        Args:
            symbol: Any symbol.

        Returns:
            The number of bars, which is zero if the symbol is unknown or has yet to list.
        """
        return self._clock.tick + 1 if symbol in self._unbroken else self._clock.count(symbol)

    def array(self, symbol: str, n: int, field: str = "close", *, adjusted: bool = False) -> Floats:
        """Read one field of a symbol's latest bars. This is the fast way to read history.

        Args:
            symbol: The symbol.
            n: The number of bars, the present one included.
            field: "open", "high", "low", "close" or "volume".
            adjusted: Restate earlier bars for the splits and dividends so far.

        Returns:
            A numpy array of `n` floats, oldest first.

        Raises:
            InsufficientHistoryError: If fewer than `n` bars have closed.
            UnknownSymbolError: If the symbol has had no bar.
        """
        stop = self._clock.tick + 1 if symbol in self._unbroken else self._clock.count(symbol)
        if type(n) is not int or not 0 < n <= stop or field not in self._data.fields:
            self._clock.require_listed(symbol)
            self._require_field(field)
            n = _require_bars(symbol, n, stop)
        values = self._data.by_symbol[symbol].values[field][stop - n : stop]
        if adjusted:
            return values * self._actions.factors(symbol, field, np.arange(stop - n, stop), stop)
        return values.copy()

    def history(
        self, symbol: str, n: int, end: TimeLike | None = None, *, adjusted: bool = False
    ) -> pd.DataFrame:
        """Read a symbol's latest bars as a table.

        Args:
            symbol: The symbol.
            n: The number of bars.
            end: The latest time to include. The default is now, and a bare date is its midnight.
            adjusted: Restate earlier bars for the splits and dividends so far.

        Returns:
            Exactly `n` rows of open, high, low, close and volume, indexed by time. Bars that have
            only closes give the last two.

        Raises:
            LookaheadError: If `end` is after now. This fails the run even if it is caught.
            InsufficientHistoryError: If fewer than `n` bars had closed by `end`.
            UnknownSymbolError: If the symbol has had no bar.
        """
        last = None if end is None else self._no_later_than_now(symbol, end)
        self._clock.require_listed(symbol)
        known = self._clock.count(symbol)
        stop = known if last is None else self._data.by_symbol[symbol].count_until(nanos_of(last))
        start = stop - _require_bars(symbol, n, stop)
        bars = self._data.window(symbol, start, stop)
        if not adjusted:
            return bars
        rows = np.arange(start, stop)
        factors = [self._actions.factors(symbol, f, rows, known) for f in self._data.fields]
        return bars * np.array(factors).T

    def panel(self, n: int, field: str = "close", *, adjusted: bool = False) -> pd.DataFrame:
        """Read one field for all the symbols that have listed so far.

        Args:
            n: The number of times, the present one included.
            field: "open", "high", "low", "close" or "volume".
            adjusted: Restate earlier bars for the splits and dividends so far.

        Returns:
            A frame of `n` times x symbols, with NaN where a symbol had no bar.

        Raises:
            InsufficientHistoryError: If fewer than `n` times have passed.
        """
        self._require_field(field)
        stop = self._clock.tick + 1
        start = stop - _require_bars("the market", n, stop)
        listed = self._data.listed(stop - 1)
        values = self._data.panel(field).T[listed, start:stop].T
        columns, times = self._data.columns_at(listed), self._data.timeline[start:stop]
        for column, symbol in enumerate(columns if adjusted else ()):
            bars = self._data.by_symbol[symbol].times.searchsorted(times)
            values[:, column] *= self._actions.factors(symbol, field, bars, self.count(symbol))
        index = self._data.index_at(np.arange(start, stop))
        return pd.DataFrame(values, index, columns, copy=False)

    def table(self, name: str) -> pd.DataFrame:
        """Read the rows of a published table that are public by now.

        Args:
            name: The table's name in `tables=`.

        Returns:
            The rows, oldest first. Of a fact that was revised, only the latest public row is given.

        Raises:
            UsageError: If there is no such table.
        """
        if name not in self._tables:
            known = ", ".join(self._tables) or "none"
            raise UsageError(f"There is no table {name!r}. Those passed as tables= are: {known}.")
        return self._tables[name].as_of(self._clock.tick)

    def _require_field(self, field: str) -> None:
        if field not in FIELDS:
            raise UsageError(f"field must be one of {', '.join(FIELDS)}, not {field!r}.")
        if field not in self._data.fields:
            raise UsageError(f"These bars have only closes, so there is no {field} to read.")

    def _no_later_than_now(self, symbol: str, end: TimeLike) -> pd.Timestamp:
        last = in_zone(to_timestamp(end, "end"), self._data.zone)
        if last > self.now:
            error = LookaheadError(symbol, last, self.now)
            self._clock.violation = self._clock.violation or error
            raise error
        return last


def _require_bars(symbol: str, n: int, available: int) -> int:
    if type(n) is not int or n < 1:
        n = to_count(n, "n", least=1)
    if n > available:
        raise InsufficientHistoryError(symbol, n, available)
    return n
