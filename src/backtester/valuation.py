"""What holdings are worth at each close, exactly and quickly."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import repeat
from operator import mul

from backtester.data import MarketData
from backtester.money import EXACT, ONE, ZERO, fma

# With fewer prices than this to value, preparing integers costs more than it saves.
WORTH_SCALING = 5


def values(
    data: MarketData,
    positions: Mapping[str, Decimal],
    tick: int,
    cash: Decimal = ZERO,
    bars: int = 1,
) -> Iterator[Decimal]:
    """Cash plus each position at its last close, at every time from `tick` on.

    It is a chain of built-in iterators, so reading it runs no Python. Where prices allow, and
    the `bars` that are sure to be read repay it, the holdings are summed as integers.
    """
    totals: Iterator[Decimal] = repeat(cash)
    scalable, worth_it = [], len(positions) * bars >= WORTH_SCALING
    for symbol, quantity in positions.items():
        marks = data.marks(symbol)
        if worth_it and marks.scaled:
            scalable.append((quantity, *marks.scaled))
        else:
            closes = map(Decimal, map(repr, marks.floats[tick:]))
            totals = map(fma, repeat(quantity), closes, totals)
    if not scalable:
        return totals
    finest = max(places - int(quantity.as_tuple().exponent) for quantity, places, _ in scalable)
    columns = [
        map(mul, repeat(int(quantity.scaleb(finest - places, EXACT))), whole[tick:])
        for quantity, places, whole in scalable
    ]
    sums = map(sum, zip(*columns, strict=True))
    return map(fma, sums, repeat(ONE.scaleb(-finest, EXACT)), totals)
