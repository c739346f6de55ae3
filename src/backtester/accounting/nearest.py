"""Round exact sums of money to the nearest floats, many at once.

Each number is carried as a float plus a much smaller remainder, which together hold about 30
digits. That settles the rounding of nearly every sum. The others come out as NaN, and the caller
works those out in Decimals.
"""

from decimal import Decimal
from typing import NamedTuple

import numpy as np

from backtester.core.money import FLOAT_ROUNDING, subtract
from backtester.data.bar_table import Floats, Positions

# For each binary exponent of a float: the power of ten that gives it 17 or 18 whole digits, and
# half the gap between such floats at that scale. Outside this range `remainders` uses Decimals.
_EXPONENTS, _BIAS = np.arange(-13, 49), 1023
_SCALE, _HALF_GAP = np.zeros((2, 2048))
_SCALE[_EXPONENTS + _BIAS] = [10 ** (16 - Decimal(2.0**e).adjusted()) for e in _EXPONENTS.tolist()]
_HALF_GAP[_EXPONENTS + _BIAS] = np.ldexp(_SCALE[_EXPONENTS + _BIAS], _EXPONENTS - 53)


class Amounts(NamedTuple):
    """Exact amounts, each of which lies within `error` of `main + rest`."""

    main: Floats
    rest: Floats
    error: Floats | float = 0.0  # beyond the last digits of `rest`

    @classmethod
    def of(cls, exact: list[Decimal]) -> "Amounts":
        short = list(map(FLOAT_ROUNDING.plus, exact))
        main = np.array(list(map(float, short)))
        beyond = 0 if short == exact else list(map(float, map(subtract, exact, short)))
        return cls(main, remainders(main) + beyond)

    def repeat(self, counts: Positions) -> "Amounts":
        return Amounts(self.main.repeat(counts), self.rest.repeat(counts))

    def plus(self, other: "Amounts") -> "Amounts":
        main = self.main + other.main
        theirs = main - self.main
        lost = (self.main - (main - theirs)) + (other.main - theirs)
        error = self.error + other.error + abs(other.main) * 2.0**-90 + abs(self.main) * 2.0**-90
        return Amounts(main, lost + self.rest + other.rest, error)

    def nearest(self) -> Floats:
        """Return the nearest floats, with NaN where the error leaves that in doubt."""
        error = self.error + abs(self.main) * 2.0**-90 + 1e-200
        lowest, highest = self.main + (self.rest - error), self.main + (self.rest + error)
        return np.where(lowest == highest, lowest, np.nan)


def sums_of_products(units: Amounts, prices: Floats, groups: Positions, count: int) -> Amounts:
    """Sum units x price in each of `count` groups. A price is the decimal that `repr` prints."""
    values, rest = _product(units.main, prices)
    rest += units.main * remainders(prices) + units.rest * prices
    most = int(np.bincount(groups).max())
    ceiling = np.ldexp(4.0, np.frexp(most * abs(values).max())[1])
    coarse = (values + ceiling) - ceiling  # rounded so far that no sum of them needs rounding
    rest += values - coarse
    sums = (np.bincount(groups, part, count) for part in (coarse, rest))
    return Amounts(*sums, ceiling * (most + 32) ** 2 * 2.0**-100)  # type: ignore[call-arg, arg-type]


def remainders(floats: Floats) -> Floats:
    """Return the decimal that `repr` prints for each float, less the float itself."""
    exponents = floats.view(np.int64) >> 52 & 2047
    scale, half_gap = _SCALE[exponents], _HALF_GAP[exponents]
    whole, fraction = _product(floats, scale)
    digits = whole.astype(np.int64)
    tail = (digits - digits // 100 * 100) + fraction  # the last two digits, and what follows
    # `repr` prints the nearest of the shortest decimals that round to the float.
    found = np.rint(tail) - tail
    for step in (10, 100):
        shorter = np.rint(tail / step) * step - tail
        found = np.where(abs(shorter) < half_gap, shorter, found)
    found /= np.maximum(scale, 1)
    if not scale.all():
        for at in ((scale == 0) & (floats != 0) & np.isfinite(floats)).nonzero()[0].tolist():
            found[at] = subtract(Decimal(repr(floats.item(at))), Decimal.from_float(floats[at]))
    return np.asarray(found)


def _product(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Return the rounded products and exactly what the rounding lost, by Dekker's method."""
    product, (a, b), (c, d) = left * right, _halves(left), _halves(right)
    return product, ((a * c - product) + a * d + b * c) + b * d


def _halves(floats: Floats) -> tuple[Floats, Floats]:
    """Split each float into two of 26 bits, so that products of the parts are exact."""
    scaled = floats * (2.0**27 + 1)
    upper = scaled - (scaled - floats)
    return upper, floats - upper
