"""Prices in the forms that exact sums need."""

from decimal import Decimal
from typing import cast

import numpy as np

from backtester.data.sheet import Sheet


class Decimals(dict[float, Decimal]):
    """Each float as its shortest decimal spelling, kept because prices on a tick grid recur."""

    def __missing__(self, price: float) -> Decimal:
        if len(self) > 20_000:
            self.clear()
        exact = self[price] = Decimal(repr(price))
        return exact


class Marks(dict[str, "memoryview[float]"]):
    """Each symbol's last close at every time of the timeline, worked out when first asked for."""

    def __init__(self, sheet: Sheet) -> None:
        self._tracks, self._timeline = sheet.tracks, sheet.timeline

    def __missing__(self, symbol: str) -> "memoryview[float]":
        track = self._tracks[symbol]
        closes = track.values["close"]
        if len(closes) < len(self._timeline):
            closes = closes[(track.times.searchsorted(self._timeline, "right") - 1).clip(0)]
        # Unlike the array, it yields Python's own floats.
        marks = self[symbol] = cast("memoryview[float]", np.ascontiguousarray(closes).data)
        return marks
