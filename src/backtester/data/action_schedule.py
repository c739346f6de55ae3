"""On which bar each split, dividend and delisting falls."""

from collections import defaultdict
from collections.abc import Container, Iterator
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtester.core.times import format_time, local_days
from backtester.data.actions import Action, Actions, Delisting, Dividend, Split, start_of
from backtester.data.bar_table import Floats, Positions
from backtester.data.errors import DataError
from backtester.data.market import MarketData


class _Restatement(NamedTuple):
    """The factors by which an action adjusts a symbol's earlier prices and volumes."""

    bar: int  # the first bar after the action
    price: float
    volume: float


class ActionSchedule:
    """The corporate actions of a run, by the position in the timeline at which each applies.

    A split or dividend applies on its symbol's first bar from its date, and a delisting after the
    symbol's last bar. On one day a split comes before a dividend, except for the symbols in
    `dividends_first`.
    """

    def __init__(
        self,
        actions: Actions,
        data: MarketData,
        delist_after: int | None,
        dividends_first: Container[str] = (),
    ) -> None:
        self.by_tick: dict[int, list[Action]] = {}
        self._data = data
        self._restatements: dict[str, list[_Restatement]] = defaultdict(list)
        listed = [action for action in actions.all if action.symbol in data.by_symbol]
        listed.sort(key=lambda a: (a.date, isinstance(a, Split) and a.symbol in dividends_first))
        for action in listed:
            if not isinstance(action, Delisting):
                self._place(action)
        stated = {action.symbol: action for action in listed if isinstance(action, Delisting)}
        for delisting in [*stated.values(), *self._silent(stated, delist_after)]:
            after_last = int(data.by_symbol[delisting.symbol].times[-1]) + 1
            self._add(max(start_of(delisting, data), after_last), delisting)

    def factors(self, symbol: str, field: str, bars: Positions, known: int) -> Floats:
        """Return the factors that adjust these bars for the actions in the first `known` bars."""
        factors = np.ones(len(bars))
        for bar, price, volume in self._restatements.get(symbol, ()):
            if bar < known:
                factors[bars < bar] *= volume if field == "volume" else price
        return factors

    def _add(self, time: int, action: Action) -> None:
        if time <= self._data.timeline[-1]:
            self.by_tick.setdefault(int(self._data.timeline.searchsorted(time)), []).append(action)

    def _place(self, action: Split | Dividend) -> None:
        bars, earlier = self._data.by_symbol[action.symbol], self._restatements[action.symbol]
        bar = bars.count_until(start_of(action, self._data) - 1)
        if not 0 < bar < len(bars.times):
            return
        self._add(int(bars.times[bar]), action)
        if isinstance(action, Split):
            earlier.append(_Restatement(bar, action.old / action.new, action.new / action.old))
            return
        close = bars.values["close"].item(bar - 1) * prod(r.price for r in earlier if r.bar == bar)
        if float(action.amount) >= close:
            raise DataError(
                f"The dividend of {action.symbol} on {format_time(action.date)}, {action.amount}, "
                f"is more than its price of {close:g}. Give it per share, in the prices' units."
            )
        earlier.append(_Restatement(bar, 1 - float(action.amount) / close, 1))

    def _silent(self, stated: dict[str, Delisting], after: int | None) -> Iterator[Delisting]:
        """Yield a delisting for each symbol whose bars just stop, `after` trading days later."""
        data = self._data
        ended = {
            symbol: int(data.timeline.searchsorted(bars.times[-1]))
            for symbol, bars in data.by_symbol.items()
            if bars.times[-1] < data.timeline[-1] and not bars.resumes and symbol not in stated
        }
        if after is None or not ended:
            return
        days, day_of_tick = np.unique(local_days(data.index), return_inverse=True)
        for symbol, tick in ended.items():
            if (day := day_of_tick[tick] + after) < len(days):
                yield Delisting(pd.Timestamp(days[day]), symbol)
