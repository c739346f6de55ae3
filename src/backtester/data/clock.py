"""Simulated time."""

import sys
from bisect import bisect_right
from decimal import Decimal

import pandas as pd

from backtester.core.errors import ClockError
from backtester.core.times import format_time
from backtester.data.errors import LookaheadError, UnknownSymbolError
from backtester.data.market import MarketData

_NEVER = sys.maxsize


class Clock:
    """Simulated time: a cursor over the bars that only moves forward.

    The Engine keeps its own. A strategy reads the time from `data.now`.

    Args:
        data: The MarketData to move through.

    Example:
        >>> import pandas as pd
        >>> from backtester import Clock, MarketData
        >>> from backtester.data.synthetic import random_walk
        >>> clock = Clock(MarketData(random_walk(10)))  # from Monday 5 January 2015
        >>> clock.advance(pd.Timestamp("2015-01-07"))
        >>> clock.seen
        {'ASSET': 3}
    """

    def __init__(self, data: MarketData) -> None:
        self.data = data
        # The event loop sets these two itself, as it knows where in the timeline each bar is.
        self.tick = -1  # the position of now in the timeline
        self.time: pd.Timestamp | None = None
        self.violation: LookaheadError | None = None
        self._by_symbol, self._unbroken = data.by_symbol, data.unbroken
        self._listings = data.listings
        self._counted: dict[str, tuple[int, int]] = {}  # a tick, and the count then
        self._exact, self._opens, self._marks = data.decimals, data.opens, data.marks

    @property
    def now(self) -> pd.Timestamp:
        """The present time. Raises ClockError before the first `advance`."""
        if self.time is None:
            raise ClockError("The clock has not started. Call advance(timestamp) first.")
        return self.time

    @property
    def seen(self) -> dict[str, int]:
        """Closed bars by symbol. Unlisted symbols are absent."""
        return {symbol: count for symbol in self._by_symbol if (count := self.count(symbol))}

    def advance(self, to: pd.Timestamp) -> None:
        """Move to a time, which closes the bars up to it. Raises ClockError for an earlier time."""
        if self.time is not None and to < self.time:
            raise ClockError(
                f"The clock cannot go back from {format_time(self.time)} to {format_time(to)}."
            )
        self.tick = int(self.data.timeline.searchsorted(to.value, "right")) - 1
        self.time = to

    def count(self, symbol: str) -> int:
        """Return the number of the symbol's closed bars. It is counted only when asked for."""
        if symbol in self._unbroken:
            return self.tick + 1
        if self.tick < 0 or (bars := self._by_symbol.get(symbol)) is None:
            return 0
        tick, count = self._counted.get(symbol, (-1, 0))
        if tick != self.tick:  # for one value, quicker than numpy's search
            count = bisect_right(bars.times.data, self.data.timeline.item(self.tick))
            self._counted[symbol] = self.tick, count
        return count

    def require_listed(self, symbol: str) -> None:
        if self.tick < self._listings.get(symbol, _NEVER):
            raise UnknownSymbolError(symbol, self.seen)

    def has_bar(self, symbol: str) -> bool:
        if symbol in self._unbroken:
            return self.tick >= 0
        if not (count := self.count(symbol)):
            return False
        latest = self._by_symbol[symbol].times.item(count - 1)
        return bool(latest == self.data.timeline.item(self.tick))

    def is_suspended(self, symbol: str) -> bool:
        """Whether nothing traded on the symbol's latest bar."""
        if symbol not in self.data.sometimes_suspended:
            return False
        return bool(self._by_symbol[symbol].suspended[self.count(symbol) - 1])

    def open(self, symbol: str) -> Decimal | None:
        """Return the symbol's open, or None if it has no bar now."""
        if (symbol in self._unbroken and self.tick >= 0) or self.has_bar(symbol):
            return self._exact[self._opens[symbol][self.tick]]
        return None

    def open_or_close(self, symbol: str) -> Decimal:
        """Return the symbol's open, or its last close if it has no bar now."""
        if self.tick < self._listings.get(symbol, _NEVER):
            raise UnknownSymbolError(symbol, self.seen)
        return self._exact[self._opens[symbol][self.tick]]

    def close(self, symbol: str) -> Decimal:
        """Return the close of the symbol's latest bar."""
        if self.tick < self._listings.get(symbol, _NEVER):
            raise UnknownSymbolError(symbol, self.seen)
        return self._exact[self._marks[symbol][self.tick]]

    def previous_close(self, symbol: str) -> Decimal:
        """Return the close of the bar before the symbol's latest."""
        self.require_listed(symbol)
        return self._exact[self._by_symbol[symbol].values["close"].item(self.count(symbol) - 2)]

    def latest(self, symbol: str, field: str) -> Decimal:
        """A field of the symbol's latest bar."""
        if not (count := self.count(symbol)):
            raise UnknownSymbolError(symbol, self.seen)
        return self._exact[self._by_symbol[symbol].values[field].item(count - 1)]
