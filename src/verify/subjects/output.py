"""What a subject gives: values per bar, and how two such outputs are compared."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from backtester.data.sheet import Floats
from backtester.times import Nanos

ABSOLUTE_NOISE, RELATIVE_NOISE = 1e-12, 1e-9


@dataclass(frozen=True)
class Difference:
    time: int
    channel: str
    first: float
    second: float


@dataclass(frozen=True, eq=False)
class Output:
    """Zero means flat, or no order. A channel that is absent is zero throughout."""

    times: Nanos
    channels: Mapping[str, Floats]

    def changes(self) -> Nanos:
        """The times at which any channel differs from the bar before."""
        changed = np.zeros(len(self.times), dtype=bool)
        for values in self.channels.values():
            changed |= np.diff(values, prepend=0) != 0
        return self.times[changed]

    def first_difference(self, other: "Output", until: int | None = None) -> Difference | None:
        size = min(len(self.times), len(other.times))
        if until is not None:
            size = min(size, int(self.times.searchsorted(until, "right")))
        flat = np.zeros(size)
        found = []
        for channel in sorted({*self.channels, *other.channels}):
            a, b = (output.channels.get(channel, flat)[:size] for output in (self, other))
            apart = abs(a - b) > ABSOLUTE_NOISE + RELATIVE_NOISE * np.maximum(abs(a), abs(b))
            if apart.any():
                at = apart.argmax()
                found.append(Difference(int(self.times[at]), channel, float(a[at]), float(b[at])))
        return min(found, key=lambda difference: difference.time, default=None)
