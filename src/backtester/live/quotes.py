"""The time and the prices that the guard judges an order by, and the checks that they are fresh."""

import contextlib
import numbers
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import pandas as pd

from backtester.core.errors import UsageError
from backtester.core.times import in_zone, to_timestamp
from backtester.live.account import REMEMBERED, AccountReading
from backtester.risk import RiskLimitError

CLOCK_SKEW = pd.Timedelta(minutes=1)


@contextlib.contextmanager
def denying(rule: str) -> Iterator[None]:
    """Turn any error in the block into a RiskLimitError for this rule."""
    try:
        yield
    except RiskLimitError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, UsageError) else repr(error)
        raise unreadable(rule, cause) from error


def unreadable(rule: str, cause: str) -> RiskLimitError:
    return RiskLimitError(rule, f"the {rule} cannot be read. {cause.rstrip('.')}")


@dataclass(frozen=True)
class Quotes:
    """The account's prices. Calling it with a symbol denies a price that is missing or stale."""

    reading: AccountReading
    now: pd.Timestamp
    max_age: pd.Timedelta

    def __call__(self, symbol: str) -> Decimal:
        with denying("account"):
            price, age = self.reading.price(symbol), self._age(symbol)
        if age > self.max_age:
            raise RiskLimitError(
                "max_price_age",
                f"the price of {symbol} is stale: it is {age.ceil('s').to_pytimedelta()} old, and "
                f"max_price_age is {self.max_age.to_pytimedelta()}. Fetch a newer one",
            )
        return price

    def require_fresh(self, symbols: Iterable[str]) -> None:
        """Raise for a stale or undated price. Checking the oldest and the newest is enough."""
        as_of, symbols = self.reading.as_of, list(symbols)
        if not isinstance(as_of, Mapping | pd.Series):
            symbols = symbols[:1]
        else:
            with contextlib.suppress(Exception):  # the check of every symbol will name the fault
                times = [_quoted_at(as_of[symbol]) for symbol in symbols]
                symbols = [symbols[times.index(extreme(times))] for extreme in (min, max)]
        for symbol in symbols:
            self(symbol)

    def _age(self, symbol: str) -> pd.Timedelta:
        as_of = self.reading.as_of
        if isinstance(as_of, Mapping | pd.Series):
            as_of = as_of.get(symbol)
        if as_of is None:
            raise UsageError(
                f"It lacks as_of for {symbol}. Give the time at which the prices were quoted, "
                "or a time by symbol."
            )
        quoted = to_moment(as_of, "as_of")
        if (quoted.tz is None) != (self.now.tz is None):
            raise UsageError(
                f"as_of is {quoted} and the clock says {self.now}, but only one has a time zone. "
                "Give both one, as datetime.now(UTC) does."
            )
        if quoted > self.now + CLOCK_SKEW:
            raise UsageError(f"as_of is {quoted}, but it is only {self.now}. Check both clocks.")
        return self.now - quoted


@lru_cache(REMEMBERED, typed=True)
def _quoted_at(as_of: object) -> datetime:
    return to_moment(as_of, "as_of").to_pydatetime(warn=False)


def to_moment(value: object, name: str) -> pd.Timestamp:
    """Convert a time. A number is seconds since 1970, as from `time.time()`."""
    if isinstance(value, numbers.Real) and 0 < float(value) < pd.Timestamp.max.timestamp():
        return pd.Timestamp(float(value), unit="s", tz="UTC")
    return to_timestamp(value, name)


class Moment(NamedTuple):
    """The guard's present time. If the clock failed, `fault` says why and this is an estimate."""

    stamp: pd.Timestamp
    seconds: float
    day: date
    fault: RiskLimitError | None = None


class GuardClock:
    """The user's clock, which is estimated from the machine's while it fails.

    `last_seen()` gives the latest time in the state file, in seconds since 1970, or else zero.
    """

    def __init__(
        self, read: Callable[[], object], timezone: tzinfo | str, last_seen: Callable[[], float]
    ) -> None:
        self._read, self._zone, self._last_seen = read, _zone(timezone), last_seen
        self._offset: float | None = None  # from the machine's monotonic time

    def now(self) -> Moment:
        try:
            with denying("clock"):
                moment = self._moment(to_moment(self._read(), "The clock's time"))
        except RiskLimitError as fault:
            if self._offset is None:
                self._offset = (self._last_seen() or time.time()) - time.monotonic()
            estimate = pd.Timestamp(int(self._offset + time.monotonic()), unit="s", tz="UTC")
            return self._moment(estimate)._replace(fault=fault)
        self._offset = moment.seconds - time.monotonic()
        return moment

    def _moment(self, stamp: pd.Timestamp) -> Moment:
        local = in_zone(stamp, self._zone)
        return Moment(stamp, local.timestamp(), local.date())


def _zone(timezone: tzinfo | str) -> tzinfo:
    with contextlib.suppress(LookupError, ValueError, TypeError):
        if zone := pd.Timestamp(0, tz=timezone).tz:
            return zone
    raise UsageError(f'timezone must be a name such as "America/New_York", not {timezone!r}.')
