"""What holdings are worth at each close, exactly and quickly.

The answers for many closes are chains of built-in iterators, so reading them runs no Python.
Where prices allow, holdings are summed as integers.
"""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import reduce
from itertools import islice, repeat
from operator import mul, truediv
from typing import TypeAlias

from backtester.data import MarketData
from backtester.money import EXACT, ONE, ZERO, add, fma, multiply

# A quantity, decimal places, and its prices in units of the last place.
_Holding: TypeAlias = tuple[Decimal, int, Iterable[int]]


def value(data: MarketData, positions: Mapping[str, Decimal], tick: int, cash: Decimal) -> Decimal:
    """Cash plus the positions at their last closes, at one time."""
    for symbol, quantity in positions.items():
        cash = fma(quantity, data.decimals[data.marks[symbol].floats[tick]], cash)
    return cash


def values(data: MarketData, positions: Mapping[str, Decimal], tick: int) -> Iterator[Decimal]:
    """Of the positions at their last closes, at every time from `tick` on."""
    return _together(*_split(data, positions, tick, ZERO))


def equities(
    data: MarketData, positions: Mapping[str, Decimal], tick: int, cash: Decimal, bars: int
) -> Iterator[float]:
    """The floats nearest to cash plus `values`, for so many bars."""
    if not positions:
        return repeat(float(cash), bars)
    scaled, totals = _split(data, positions, tick, cash)
    if len(scaled) == len(positions) and _fit_floats(cash, *positions.values()):
        sums, places = _summed([*scaled, (cash, 0, repeat(1))])
        return map(truediv, sums, repeat(10**places, bars))
    return map(float, islice(_together(scaled, totals), bars))


def _fit_floats(*amounts: Decimal) -> bool:
    """Dividing integers raises where the quotient is past the largest float."""
    return max(map(Decimal.adjusted, amounts)) < 200


def _split(
    data: MarketData, positions: Mapping[str, Decimal], tick: int, cash: Decimal
) -> tuple[list[_Holding], Iterator[Decimal]]:
    """The holdings to sum as integers, and the cash plus the others."""
    scaled: list[_Holding] = []
    products: list[Iterator[Decimal]] = []
    for symbol, quantity in positions.items():
        marks = data.marks[symbol]
        if marks.scaled:
            places, prices = marks.scaled
            scaled.append((quantity, places, prices[tick:]))
        else:
            closes = map(Decimal, map(repr, marks.floats[tick:]))
            products.append(map(multiply, repeat(quantity), closes))
    return scaled, map(reduce, repeat(add), zip(repeat(cash), *products))


def _together(scaled: list[_Holding], totals: Iterator[Decimal]) -> Iterator[Decimal]:
    if not scaled:
        return totals
    sums, places = _summed(scaled)
    return map(fma, sums, repeat(ONE.scaleb(-places, EXACT)), totals)


def _summed(holdings: list[_Holding]) -> tuple[Iterator[int], int]:
    """Their values in units of one decimal place, and that place."""
    finest = max(places - int(quantity.as_tuple().exponent) for quantity, places, _ in holdings)
    finest = max(finest, 0)
    columns = [
        map(mul, repeat(int(quantity.scaleb(finest - places, EXACT))), prices)
        for quantity, places, prices in holdings
    ]
    return map(sum, zip(*columns, strict=False)), finest
