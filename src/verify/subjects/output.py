"""The output of one call of user code, as values per bar, and how two outputs are compared."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from backtester.core.times import Nanos
from verify.subjects.decisions import Decisions

ABSOLUTE_NOISE, RELATIVE_NOISE = 1e-12, 1e-9
NO_TEXT = "\ufffe"  # a noncharacter, standing for a missing value among text

Cells: TypeAlias = NDArray[np.float64] | NDArray[np.str_]
Value: TypeAlias = float | str | None  # None: missing


class OutputChannel(NamedTuple):
    """One series that is compared between runs, such as a symbol's weight or a feature column."""

    values: Cells  # a number or a text for each bar
    symbol: str | None = None  # if it is about a single symbol
    unit: Literal["weight", "quantity"] | None = None  # if it is the size of a position or an order


@dataclass(frozen=True)
class Difference:
    """The first bar on which a channel differs between two outputs, and both values there."""

    time: int
    channel: str
    first: Value
    second: Value
    count: int  # of the bars on which it differs
    size: float  # the largest gap; infinite for text, or a number against a missing value
    symbol: str | None = None  # the channel's


@dataclass(frozen=True, eq=False)
class Output:
    """Named channels, each with one value for each of `times`.

    With `flat_if_absent`, a channel that only one of two outputs has counts as zero in the other,
    as for an order that was never placed. Otherwise such a channel is not compared.
    """

    times: Nanos
    channels: Mapping[str, OutputChannel]
    flat_if_absent: bool = True
    decisions: Decisions | None = None  # for code that trades; the channels are derived from them
    notes: Mapping[str, Any] = field(default_factory=dict)  # plain data from code that does not

    def cells(self, name: str) -> Cells:
        """Return a channel's values, or zeros if there is no such channel."""
        return self.channels[name].values if name in self.channels else np.zeros(len(self.times))

    def between(self, first: int, last: int) -> "Output":
        """Return the channels from the time `first` to the time `last`, both included."""
        bars = slice(self.times.searchsorted(first), self.times.searchsorted(last, "right"))
        channels = {name: c._replace(values=c.values[bars]) for name, c in self.channels.items()}
        return Output(self.times[bars], channels, self.flat_if_absent)

    def active(self) -> NDArray[np.bool_]:
        """For each time, whether any channel has a value other than zero."""
        active = np.zeros(len(self.times), dtype=bool)
        for values in map(self.cells, self.channels):
            active |= ~missing(values) & (values != 0 if values.dtype.kind == "f" else True)
        return active

    def changed(self) -> NDArray[np.bool_]:
        """For each time, whether any channel differs from the bar before."""
        changed = np.zeros(len(self.times), dtype=bool)
        for values in map(self.cells, self.channels):
            changed[1:] |= gaps(values[1:], values[:-1]) > 0
        return changed

    def gaps_to(self, other: "Output", until: int) -> dict[str, tuple[Cells, Cells, Any]]:
        """Return, by channel, both outputs' values up to `until` and the gaps between them."""
        return {name: (a, b, gaps(a, b)) for name, a, b in self._beside(other, until)}

    def differences(
        self, other: "Output", until: int, noise: Mapping[str, float] | None = None
    ) -> list[Difference]:
        """Return one for each channel that differs by more than its `noise`, earliest first."""
        found = []
        for name, a, b in self._beside(other, until):
            if a.dtype == b.dtype and (a == b).all():  # the usual case, and quick to test
                continue
            gap = gaps(a, b)
            if len(apart := np.flatnonzero(gap > (noise or {}).get(name, 0))):
                at = apart[0]
                values = value_of(a[at]), value_of(b[at])
                time, size = int(self.times[at]), float(gap.max())
                symbol = (self.channels.get(name) or other.channels[name]).symbol
                found.append(Difference(time, name, *values, len(apart), size, symbol))
        return sorted(found, key=lambda difference: difference.time)

    def _beside(self, other: "Output", until: int) -> Iterator[tuple[str, Cells, Cells]]:
        size = min(int(side.times.searchsorted(until, "right")) for side in (self, other))
        mine, theirs = self.channels.keys(), other.channels.keys()
        for name in sorted(mine | theirs if self.flat_if_absent else mine & theirs):
            yield name, self.cells(name)[:size], other.cells(name)[:size]


def missing(values: Any) -> Any:
    return np.isnan(values) if values.dtype.kind == "f" else values == NO_TEXT


def gaps(a: Any, b: Any) -> Any:
    """Return the absolute differences: zero within float precision, or where both are missing."""
    both_missing = missing(a) & missing(b)
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return np.where(both_missing | (a.astype(str) == b.astype(str)), 0, np.inf)
    gap = np.zeros(len(a))
    at = np.flatnonzero((a != b) & ~both_missing)
    with np.errstate(invalid="ignore", over="ignore"):
        apart = abs(a[at] - b[at])
        noise = ABSOLUTE_NOISE + RELATIVE_NOISE * np.maximum(abs(a[at]), abs(b[at]))
    gap[at] = np.where(np.isfinite(apart), apart * (apart > noise), np.inf)
    return gap


def value_of(cell: Any) -> Value:
    return None if missing(cell) else cell.item()


def format_value(value: Value) -> str:
    if value is None:
        return "missing"
    return repr(value) if isinstance(value, str) else f"{value + 0:.10g}"
