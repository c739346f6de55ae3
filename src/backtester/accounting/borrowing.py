"""The fee for borrowed shares or money: for one bar, and for a block of bars at once."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property, reduce
from itertools import accumulate

import numpy as np

from backtester.accounting.equity import value
from backtester.accounting.interest import YEAR
from backtester.core.money import COST_ROUNDING, EXACT, ZERO, add, multiply
from backtester.data import MarketData
from backtester.data.bar_table import Floats

_YEAR, _DIGITS = Decimal(YEAR), COST_ROUNDING.prec
_SMALLEST = -40  # a fee outside these powers of ten is worked out in Decimals
_POWERS = np.array([float(f"1e{exponent}") for exponent in range(_SMALLEST, 40)])


def fee(amount: Decimal, yearly_rate: Decimal, nanos: int) -> Decimal:
    """Return the fee for `nanos` of calendar time, on a 365-day year, rounded up to 12 digits."""
    return COST_ROUNDING.divide(multiply(amount, multiply(yearly_rate, nanos)), _YEAR)


class BorrowFees:
    """The `fee` on these short positions from each close to the next, from `start` up to `stop`.

    A fee has 12 digits and a float has 16, so floats settle how nearly every fee is rounded. One
    that lies too near a step is worked out in Decimals.
    """

    def __init__(
        self, data: MarketData, shorts: Mapping[str, Decimal], rate: Decimal, start: int, stop: int
    ) -> None:
        times, per_nano = data.timeline, -float(rate) / YEAR
        nanos = times[start + 1 : stop + 1] - times[start:stop]
        prices = np.frombuffer(b"".join([data.marks[symbol][start:stop] for symbol in shorts]))
        per_price = np.array([float(size) * per_nano for size in shorts.values()])
        fees = per_price.dot(prices.reshape(len(shorts), -1)) * nanos
        fees = np.minimum(np.maximum(fees, _POWERS[_DIGITS]), _POWERS[-1])
        places = _POWERS.searchsorted(fees, "right") - _DIGITS
        scaled = fees / _POWERS[places]
        digits = np.ceil(scaled)
        # Each fee is `digits * 10 ** exponent`.
        self._digits, self._exponents = digits.astype(np.int64), places + _SMALLEST
        error = scaled * ((len(shorts) + 12) * 2.0**-53)
        for at in (abs(digits - scaled - 0.5) + error >= 0.5).nonzero()[0].tolist():
            exact = fee(value(data, shorts, start + at, ZERO).copy_abs(), rate, nanos.item(at))
            self._exponents[at] = exponent = int(exact.as_tuple().exponent)
            self._digits[at] = int(exact.scaleb(-exponent, EXACT))

    def each(self) -> Iterator[Decimal]:
        return map(EXACT.scaleb, self._digits.data, self._exponents.data)

    def total(self) -> Decimal:
        digits, exponents = self._digits, self._exponents
        sums = (EXACT.scaleb(int(digits.dot(exponents == e)), e) for e in {*exponents.data})
        return reduce(add, sums)

    def change(self, bars: int) -> Decimal:
        return self._paid[bars - 1].copy_negate()

    @cached_property
    def _paid(self) -> list[Decimal]:
        return list(accumulate(self.each(), add))

    def changes(self) -> Floats:
        # Whole numbers are summed, as a running sum of floats would gather rounding errors.
        digits, exponents = self._digits, self._exponents
        sums = ((digits * (exponents == e)).cumsum() * float(f"-1e{e}") for e in {*exponents.data})
        return np.asarray(reduce(np.add, sums))
