"""Simulated time."""

from decimal import Decimal

import pandas as pd

from backtester.data.errors import ClockError, LookaheadError, UnknownSymbolError
from backtester.data.market import MarketData
from backtester.times import spell_time


class Clock:
    """A cursor over the bars. It only moves forward, and counts what has closed."""

    def __init__(self, data: MarketData) -> None:
        self.data = data
        self.tick = -1  # the position of now in the timeline
        self.seen: dict[str, int] = {}  # closed bars by symbol; unlisted symbols are absent
        self.violation: LookaheadError | None = None
        self._now: pd.Timestamp | None = None
        self._time_at, self._roster = data.timeline.item, data.roster

    @property
    def now(self) -> pd.Timestamp:
        if self._now is None:
            raise ClockError("The clock has not started. Call advance(timestamp) first.")
        return self._now

    def advance(self, to: pd.Timestamp) -> None:
        """Move forward to a time: the bars stamped up to it have then closed."""
        tick, seen = self.tick + 1, self.seen
        if tick < len(self._roster) and to.value == self._time_at(tick):
            for symbol in self._roster[tick]:
                seen[symbol] = seen.get(symbol, 0) + 1
        elif self._now is not None and to < self._now:
            raise ClockError(
                f"The clock cannot go back from {spell_time(self._now)} to {spell_time(to)}."
            )
        else:
            tick = int(self.data.timeline.searchsorted(to.value, "right")) - 1
            tracks = self.data.tracks.items()
            seen.update({s: count for s, track in tracks if (count := track.count_until(to.value))})
        self._now, self.tick = to, tick

    def require_listed(self, symbol: str) -> None:
        if symbol not in self.seen:
            raise UnknownSymbolError(symbol, self.seen)

    def has_bar(self, symbol: str) -> bool:
        latest = self.data.tracks[symbol].times.item(self.seen[symbol] - 1)
        return bool(latest == self._time_at(self.tick))

    def previous_close(self, symbol: str) -> Decimal:
        """Of the bar before the symbol's latest."""
        return Decimal(repr(self.data.tracks[symbol].values["close"].item(self.seen[symbol] - 2)))

    def latest(self, symbol: str, field: str) -> Decimal:
        """A field of the symbol's latest bar."""
        return Decimal(repr(self.data.tracks[symbol].values[field].item(self.seen[symbol] - 1)))
