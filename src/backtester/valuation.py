"""What the holdings are worth at the close, exactly and quickly."""

from collections.abc import Callable, Mapping
from decimal import Decimal

from backtester.data import Clock
from backtester.money import EXACT, ZERO

# Below this many holdings, preparing integers costs more than it saves.
WORTH_SCALING = 5


class Valuer:
    """Values each position at its last close. Where prices allow, it sums integers instead."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._positions: Mapping[str, Decimal] | None = None
        self._unscaled: Mapping[str, Decimal] = {}
        self._scaled: list[tuple[str, int, Callable[[int], int]]] = []
        self._places = 0

    def value(self, positions: Mapping[str, Decimal]) -> Decimal:
        """Pass the same object for as long as the positions stay the same."""
        if positions is not self._positions:
            self._prepare(positions)
        total = ZERO
        if self._scaled:
            seen = self._clock.seen
            whole = sum([units * close(seen[s] - 1) for s, units, close in self._scaled])
            total = EXACT.scaleb(whole, -self._places)
        for symbol, quantity in self._unscaled.items():
            total = EXACT.fma(quantity, self._clock.latest(symbol, "close"), total)
        return total

    def _prepare(self, positions: Mapping[str, Decimal]) -> None:
        self._positions, self._unscaled, self._scaled = positions, positions, []
        if len(positions) < WORTH_SCALING:
            return
        tracks = self._clock.data.tracks
        scalable = {s: closes for s in positions if (closes := tracks[s].scaled_closes)}
        self._unscaled = {s: quantity for s, quantity in positions.items() if s not in scalable}
        self._places = max(
            (places - int(positions[s].as_tuple().exponent) for s, (places, _) in scalable.items()),
            default=0,
        )
        self._scaled = [
            (symbol, int(EXACT.scaleb(positions[symbol], self._places - places)), closes.item)
            for symbol, (places, closes) in scalable.items()
        ]
