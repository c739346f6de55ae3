"""What holdings are worth at each close, exactly and quickly.

Many closes are valued as one block. Where prices allow, the holdings are summed as integers.
"""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from itertools import chain, repeat
from operator import add as plus
from operator import mul, truediv
from typing import NamedTuple

import numpy as np

from backtester.data import MarketData
from backtester.data.sheet import Floats, Mask
from backtester.money import EXACT, ONE, ZERO, add, fma, multiply

CELLS = 2**16  # prices in a block, so that it stays in the processor's cache
BARS_AHEAD = 64  # valued at once, for a reader who may stop at any bar


def value(data: MarketData, positions: Mapping[str, Decimal], tick: int, cash: Decimal) -> Decimal:
    """Cash plus the positions at their last closes, at one time."""
    for symbol, quantity in positions.items():
        cash = fma(quantity, data.decimals[data.marks[symbol][tick]], cash)
    return cash


def values(data: MarketData, positions: Mapping[str, Decimal], tick: int) -> Iterator[Decimal]:
    """Of the positions, at every time from `tick` on."""
    for start in range(tick, len(data.timeline), BARS_AHEAD):
        yield from _Block.of(data, positions, start, start + BARS_AHEAD).exact(ZERO)


def equities(
    data: MarketData, positions: Mapping[str, Decimal], tick: int, cash: Decimal, bars: int
) -> Iterator[float]:
    """The floats nearest to cash plus `values`, for so many bars."""
    if not positions:
        return repeat(float(cash), bars)
    stop, step = tick + bars, CELLS // len(positions) + 1
    blocks = (
        _Block.of(data, positions, at, min(at + step, stop)) for at in range(tick, stop, step)
    )
    return chain.from_iterable(block.nearest(cash) for block in blocks)


class _Block(NamedTuple):
    """Its answers are chains of built-in iterators, so reading them runs no Python."""

    sums: list[int]  # by bar, of the holdings with round prices
    places: int  # of those sums
    others: Sequence[Iterator[Decimal]]  # each remaining holding's values

    @classmethod
    def of(
        cls, data: MarketData, positions: Mapping[str, Decimal], start: int, stop: int
    ) -> "_Block":
        closes = np.array([data.marks[symbol][start:stop] for symbol in positions])
        places, whole, is_round = _scaled(closes)
        quantities, others = [], []
        for row, (quantity, fits) in enumerate(zip(positions.values(), is_round, strict=True)):
            if fits:
                quantities.append(quantity)
            else:
                prices = map(Decimal, map(repr, closes[row].data))
                others.append(map(multiply, repeat(quantity), prices))
        finer = _places(reduce(add, quantities, ZERO))  # a sum has the places of its finest term
        units = [int(quantity.scaleb(finer, EXACT)) for quantity in quantities]
        return cls(_summed(units, whole[is_round]), places + finer, others)

    def exact(self, cash: Decimal) -> Iterator[Decimal]:
        totals = map(fma, self.sums, repeat(ONE.scaleb(-self.places, EXACT)), repeat(cash))
        return map(reduce, repeat(add), zip(totals, *self.others, strict=True))

    def nearest(self, cash: Decimal) -> Iterator[float]:
        # Dividing integers rounds correctly, but raises past the largest float.
        if self.others or cash.adjusted() > 200 or max(map(abs, self.sums)) > 10**200:
            return map(float, self.exact(cash))
        places = max(self.places, _places(cash))
        sums = map(mul, self.sums, repeat(10 ** (places - self.places)))
        totals = map(plus, sums, repeat(int(cash.scaleb(places, EXACT))))
        return map(truediv, totals, repeat(10**places))


def _scaled(closes: Floats) -> tuple[int, Floats, Mask]:
    """Decimal places, the closes as whole multiples of that place, and the rows that are so."""
    for places in (2, 4, 6, 8):
        with np.errstate(over="ignore"):
            whole = np.rint(closes * 10.0**places)
        # Up to 15 digits, the decimal that rounds to a float is also its shortest spelling.
        is_round = ((whole / 10.0**places == closes) & (whole < 1e15)).all(axis=1)
        if is_round.all():
            break
    return places, whole, is_round


def _summed(units: list[int], prices: Floats) -> list[int]:
    fits_int64 = sum(map(abs, units)) * int(prices.max(initial=1)) < 2**63
    kind = np.int64 if fits_int64 else object
    return list((np.array(units, kind) @ prices.astype(np.int64).astype(kind, copy=False)).tolist())


def _places(amount: Decimal) -> int:
    return max(-int(amount.as_tuple().exponent), 0)
