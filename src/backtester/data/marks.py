"""Prices converted for exact arithmetic: to Decimals, and to scaled integers."""

import sys
from decimal import Decimal
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from backtester.core.money import EXACT
from backtester.data.bar_table import BarTable, Floats

FLOAT_DIGITS, ARROW_DIGITS = 17, 38


class Decimals(dict[float, Decimal]):
    """A cache of each float as the Decimal that `repr` prints. Prices on a tick grid recur."""

    def __missing__(self, price: float) -> Decimal:
        if len(self) > 20_000:
            self.clear()
        exact = self[price] = Decimal(repr(price))
        return exact


class Marks(dict[str, "memoryview[float]"]):
    """Each symbol's price at every time of the timeline, worked out when first asked for.

    It is this field of its bar, or its last close where it has no bar.
    """

    def __init__(self, bar_table: BarTable, field: str = "close") -> None:
        self._by_symbol, self._timeline = bar_table.by_symbol, bar_table.timeline
        self._field = field

    def __missing__(self, symbol: str) -> "memoryview[float]":
        bars, timeline = self._by_symbol[symbol], self._timeline
        prices = bars.values[self._field]
        if len(prices) < len(timeline):
            latest = (bars.times.searchsorted(timeline, "right") - 1).clip(0)
            has_bar = bars.times[latest] == timeline
            prices = np.where(has_bar, prices[latest], bars.values["close"][latest])
        # A memoryview yields Python floats, where the array would yield numpy's slower ones.
        marks = self[symbol] = cast("memoryview[float]", np.ascontiguousarray(prices).data)
        return marks


def as_whole_numbers(prices: Floats) -> tuple[NDArray[Any], int]:
    """Return the prices times 10 ** places as exact integers, and `places`.

    A price is taken as the decimal that `repr` prints. The integers are int64 if the prices have
    few digits, and Python's own otherwise.
    """
    if prices.min() <= 0:  # only a future's can be
        sizes, places = as_whole_numbers(np.where(prices == 0, 1, np.abs(prices)))
        return sizes * np.sign(prices).astype(np.int64), places
    highest = float(prices.max())
    for places in (2, 4, 6, 8):
        # Up to 15 digits, a decimal that rounds to a float is the one that `repr` prints.
        if highest * 10.0**places < 1e15:
            whole = np.rint(prices * 10.0**places)
            if (whole / 10.0**places == prices).all():
                return whole.astype(np.int64), places
    places = max(FLOAT_DIGITS - Decimal.from_float(prices.min()).adjusted(), 0)
    if Decimal.from_float(highest).adjusted() + 1 + places < ARROW_DIGITS:
        return _through_arrow(prices, places), places
    exact = [int(Decimal(repr(price)).scaleb(places, EXACT)) for price in prices.ravel().tolist()]
    return np.array(exact, object).reshape(prices.shape), places


def _through_arrow(prices: Floats, places: int) -> NDArray[Any]:
    """Scale the prices with Arrow, which prints floats as `repr` does but much faster."""
    exact = pa.array(prices.ravel()).cast(pa.string()).cast(pa.decimal128(ARROW_DIGITS, places))
    halves = np.frombuffer(exact.buffers()[1], np.uint64, 2 * prices.size).astype(object)
    low, high = halves.reshape(-1, 2).T[:: 1 if sys.byteorder == "little" else -1]
    return np.asarray(high << 64 | low).reshape(prices.shape)
