"""Curves from decisions that were recorded earlier. No user code runs here."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from backtester import MarketData, Result
from backtester.settings import Settings
from verify.curves.curve import Curve
from verify.curves.twin import Twin, agrees
from verify.subjects import ledger

DELAYS = (1, 2)


class Rebooker:
    def __init__(self, data: MarketData, settings: Settings) -> None:
        self._data, self._settings = data, settings
        self.twin = Twin.of(data, settings)

    def curve(self, record: Mapping[str, Any], exact: bool = False) -> Curve:
        """By the twin where it applies, unless `exact`. Raises OrderError as the engine would."""
        quick = None if exact else self._by_twin(record)
        return quick or Curve.of(ledger.book(record, "", self._data, self._settings))

    def calibrate(self, record: Mapping[str, Any], booked: Curve) -> None:
        """Give up the twin if it disagrees with the ledger on this run."""
        if not agrees(self._by_twin(record), booked):
            self.twin = None

    def delayed(self, record: Mapping[str, Any], result: Result) -> tuple[Curve, ...]:
        return tuple(self._by_twin(record, bars) or self._late(result, bars) for bars in DELAYS)

    def _by_twin(self, record: Mapping[str, Any], delay: int = 0) -> Curve | None:
        if self.twin is None or "weights" not in record:
            return None
        return self.twin.curve(record["weights"], record["rebalance"], delay)

    def _late(self, result: Result, bars: int) -> Curve:
        times = self._data.timeline.tolist()
        later = dict(zip(times, times[bars:], strict=False))
        placed = map(ledger.as_plain, result.book.instructions)
        orders = [(later[time], kind, terms) for time, kind, terms in placed if time in later]
        # At other prices, an order that was affordable may no longer be.
        settings = replace(result.settings, on_reject="record")
        return Curve.of(ledger.book({"orders": orders}, "", self._data, settings))
