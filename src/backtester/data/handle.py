"""The strategy's only window on the market."""

from typing import TYPE_CHECKING

import pandas as pd

from backtester.data.clock import Clock
from backtester.data.errors import InsufficientHistoryError, LookaheadError, UnknownSymbolError
from backtester.data.sheet import FIELDS, Floats
from backtester.errors import UsageError
from backtester.money import to_count
from backtester.times import TimeLike, in_zone, nanos_of, to_index, to_timestamp

if TYPE_CHECKING:
    from backtester.account import Account


class DataHandle:
    """Bars that have closed, and nothing later. Every answer is a copy."""

    __slots__ = ("_account", "_clock", "_data", "_seen")

    def __init__(self, clock: Clock, account: "Account") -> None:
        self._clock, self._account = clock, account
        self._data, self._seen = clock.data, clock.seen

    @property
    def now(self) -> pd.Timestamp:
        return self._clock.now

    @property
    def account(self) -> "Account":
        return self._account

    def count(self, symbol: str) -> int:
        """How many of the symbol's bars have closed: zero if it is not listed, or not yet."""
        return self._seen.get(symbol, 0)

    def array(self, symbol: str, n: int, field: str = "close") -> Floats:
        """One field of the last `n` bars, oldest first. The fast way to read history."""
        stop = self._seen.get(symbol, 0)
        if type(n) is not int or not 0 < n <= stop or field not in FIELDS:
            self._require_listed(symbol)
            _require_field(field)
            n = _require_bars(symbol, n, stop)
        return self._data.tracks[symbol].values[field][stop - n : stop].copy()

    def history(self, symbol: str, n: int, end: TimeLike | None = None) -> pd.DataFrame:
        """Exactly `n` bars, the last of them at or before `end` (by default, now)."""
        last = self.now if end is None else in_zone(to_timestamp(end, "end"), self._data.zone)
        if last > self.now:
            error = LookaheadError(symbol, last, self.now)
            self._clock.violation = self._clock.violation or error
            raise error
        self._require_listed(symbol)
        stop = self._data.tracks[symbol].count_until(nanos_of(last))
        return self._data.window(symbol, stop - _require_bars(symbol, n, stop), stop)

    def panel(self, n: int, field: str = "close") -> pd.DataFrame:
        """The last `n` times by the symbols seen so far, with NaN where there was no bar."""
        _require_field(field)
        stop = self._clock.tick + 1
        rows = slice(stop - _require_bars("the market", n, stop), stop)
        listed = {at: s for at, s in enumerate(self._data.tracks) if s in self._seen}
        return pd.DataFrame(
            self._data.panel(field)[rows].take(list(listed), axis=1),
            index=to_index(self._data.timeline[rows], self._data.zone),
            columns=pd.Index(list(listed.values()), name="symbol"),
            copy=False,
        )

    def _require_listed(self, symbol: str) -> None:
        if symbol not in self._seen:
            raise UnknownSymbolError(symbol, self._seen)


def _require_bars(symbol: str, n: int, available: int) -> int:
    n = to_count(n, "n", least=1)
    if n > available:
        raise InsufficientHistoryError(symbol, n, available)
    return n


def _require_field(field: str) -> None:
    if field not in FIELDS:
        raise UsageError(f"field must be one of {', '.join(FIELDS)}, not {field!r}.")
