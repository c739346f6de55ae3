"""Prices in the forms that exact sums need."""

from decimal import Decimal
from functools import cached_property

import numpy as np

from backtester.data.sheet import Floats, Sheet


class Decimals(dict[float, Decimal]):
    """Each float as its shortest decimal spelling, kept because prices on a tick grid recur."""

    def __missing__(self, price: float) -> Decimal:
        if len(self) > 20_000:
            self.clear()
        exact = self[price] = Decimal(repr(price))
        return exact


class Marks:
    """A symbol's last close at each time of the timeline, in views that yield Python numbers."""

    def __init__(self, closes: Floats) -> None:
        self._closes = np.ascontiguousarray(closes)
        self.floats = self._closes.data

    @cached_property
    def scaled(self) -> tuple[int, memoryview] | None:
        """Decimal places, and the closes as whole multiples of that place, if they all are."""
        for places in (2, 4, 6, 8):
            whole = np.rint(self._closes * 10.0**places)
            # Up to 15 digits, the decimal that rounds to a float is also its shortest spelling.
            if whole.max() < 1e15 and np.array_equal(whole / 10.0**places, self._closes):
                return places, whole.astype(np.int64).data
        return None


class MarksBySymbol(dict[str, Marks]):
    """Made when first asked for."""

    def __init__(self, sheet: Sheet) -> None:
        self._tracks, self._timeline = sheet.tracks, sheet.timeline

    def __missing__(self, symbol: str) -> Marks:
        track = self._tracks[symbol]
        closes = track.values["close"]
        if len(closes) < len(self._timeline):
            closes = closes[(track.times.searchsorted(self._timeline, "right") - 1).clip(0)]
        marks = self[symbol] = Marks(closes)
        return marks
