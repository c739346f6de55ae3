"""The risk-free rate: what cash earns on the ledger, and what the Sharpe ratio deducts."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cache
from itertools import repeat, zip_longest
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from backtester.core.errors import UsageError
from backtester.core.money import (
    ONE,
    PROCEEDS_ROUNDING,
    WIDE,
    ZERO,
    exact,
    subtract,
    to_number,
    under,
)
from backtester.core.times import DAY, format_time, to_nanos, to_timestamp
from backtester.data.bar_table import Floats

RatesLike: TypeAlias = "float | pd.Series[Any] | Mapping[Any, float]"
# One yearly rate, or rates by the time (as text, in order) from which each one holds.
# None says that no rate was given, and cash then earns nothing.
Rates: TypeAlias = float | Mapping[str, float] | None

YEAR = 365 * DAY


def to_rates(given: Any) -> Rates:
    """Check `risk_free`. Of a series, keep only the values that change the rate."""
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if not isinstance(given, pd.Series | Mapping):
        return None if given is None else _rate(given)
    dated: dict[pd.Timestamp, float] = {}
    for label, value in given.items():
        if not pd.isna(value):  # published series leave holidays blank
            label = label.start_time if isinstance(label, pd.Period) else label
            time, rate = to_timestamp(label, "A date of risk_free").tz_localize(None), _rate(value)
            if dated.setdefault(time, rate) != rate:
                raise UsageError(f"risk_free has two rates for {format_time(time)}. Keep one.")
    if not dated:
        raise UsageError("risk_free has no rates. Give a number, or a Series of rates by date.")
    rates = pd.Series(dated).sort_index()
    changes = rates[rates != rates.shift()]
    return dict(zip(map(format_time, changes.index), changes.tolist(), strict=True))


def within(rates: Rates, index: pd.DatetimeIndex) -> Rates:
    """Return only the rates that are in force at some of these times."""
    if not isinstance(rates, Mapping):
        return rates
    positions = _positions(rates, index)
    return dict(list(rates.items())[positions[0] : positions[-1] + 1])


def cash_returns(rates: Rates, index: pd.DatetimeIndex) -> Floats:
    """Return what a unit of cash earns from each of these times to the next."""
    years = np.diff(to_nanos(index)) / YEAR
    return np.asarray(np.expm1(np.log1p(_in_force(rates, index)[:-1]) * years))


class Interest:
    """What cash earns from each time of a run to the next, compounded over calendar time."""

    def __init__(self, rates: Rates, index: pd.DatetimeIndex) -> None:
        self._rates, self._steps = _in_force(rates, index), np.diff(to_nanos(index))
        self._factor = cache(_factor)

    def on(self, cash: Decimal, bar: int) -> Decimal:
        """Return the interest on `cash` from this bar to the next, rounded down to 12 digits."""
        factor = self._factor(self._rates.item(bar), self._steps.item(bar))
        return PROCEEDS_ROUNDING.multiply(cash, factor)

    @exact
    def compound(
        self, cash: Decimal, start: int, stop: int, fees: Iterable[Decimal]
    ) -> tuple["Balances", Decimal]:
        """Book the interest and any fee for each of these bars. Return the total interest too.

        Each amount is rounded, and depends on those before it, so they are worked out in turn.
        """
        factors = map(self._factor, self._rates[start:stop].data, self._steps[start:stop].data)
        balances, earned, times = [cash], ZERO, PROCEEDS_ROUNDING.multiply
        for factor, fee in zip_longest(factors, fees):
            if amount := times(cash, factor):
                cash, earned = cash + amount, earned + amount
            balances.append(cash := cash if fee is None else cash - fee)
        return Balances(balances), earned


class Balances:
    """An Accrual, from the cash before a block of bars and at each of its closes."""

    def __init__(self, balances: list[Decimal]) -> None:
        self._balances = balances

    def change(self, bars: int) -> Decimal:
        return subtract(self._balances[bars], self._balances[0])

    def changes(self) -> Floats:
        exact = map(subtract, self._balances[1:], repeat(self._balances[0]))
        return np.fromiter(map(float, exact), float)


@under(WIDE)
def _factor(rate: float, nanos: int) -> Decimal:
    return (ONE + to_number(rate, "risk_free")) ** (Decimal(nanos) / YEAR) - ONE


def _rate(value: Any) -> float:
    rate = float(to_number(value, "risk_free"))
    if not -1 < rate < 1:
        raise UsageError(
            f"risk_free is a yearly fraction (0.04 for 4%), not {rate}. Divide percentages by 100."
        )
    return rate


def _in_force(rates: Rates, index: pd.DatetimeIndex) -> Floats:
    if not isinstance(rates, Mapping):
        return np.full(len(index), rates or 0.0)
    return np.asarray(np.array(list(rates.values()))[_positions(rates, index)])


def _positions(rates: Mapping[str, float], index: pd.DatetimeIndex) -> Any:
    starts = pd.to_datetime(list(rates), format="ISO8601")
    positions = starts.searchsorted(index.tz_localize(None), "right") - 1
    if positions[0] < 0:
        raise UsageError(
            f"risk_free starts on {next(iter(rates))}, after the first bar, on "
            f"{format_time(index[0])}. Give a rate for that date, or a later start=."
        )
    return positions
