"""Tables that agree with the real one up to a cut, and differ after it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from backtester.data.sheet import PRICES, Floats, Sheet, Track
from backtester.times import Nanos

FIRST_CUT = 2
EVEN_CUTS, CHANGE_CUTS, MIRRORS = 12, 12, 10


@dataclass(frozen=True)
class Probe:
    kind: str
    cut: int  # the last time that is left as it was
    edit: Callable[[Sheet, int], Sheet]
    description: str


def truncation(cut: int) -> Probe:
    return Probe("truncation", cut, Sheet.until, "with the later bars removed")


def mirror(cut: int) -> Probe:
    return Probe("mirror", cut, mirrored, "with the later returns mirrored")


def mirrored(sheet: Sheet, cut: int) -> Sheet:
    """Every later log return changes sign."""
    return sheet.rewritten({s: _mirrored(track, cut) for s, track in sheet.tracks.items()})


def _mirrored(track: Track, cut: int) -> dict[str, Floats]:
    kept = track.count_until(cut)
    pivot = track.values["close"][kept - 1] if kept else track.values["open"][0]
    source = {"open": "open", "high": "low", "low": "high", "close": "close"}
    return {
        field: np.append(track.values[field][:kept], pivot**2 / track.values[source[field]][kept:])
        for field in PRICES
    }


def plan(times: Nanos, changes: Nanos) -> list[Probe]:
    """`times` are the bars on which the subject decides, `changes` those where it changed."""
    cuts = times[:-1]
    ladder = cuts[[at for at in FIRST_CUT * 2 ** np.arange(40) if at < len(cuts)]]
    changes = changes[np.isin(changes, cuts)]
    prefixes = np.unique([*ladder, *_spread(cuts, EVEN_CUTS), *_spread(changes, CHANGE_CUTS)])
    rewrites = np.unique([*_spread(cuts, MIRRORS // 2), *_spread(changes, MIRRORS // 2)])
    return [*map(truncation, prefixes.tolist()), *map(mirror, rewrites.tolist())]


def _spread(times: Nanos, count: int) -> Nanos:
    if len(times) <= count:
        return times
    return times.take(np.linspace(0, len(times) - 1, count + 1)[1:].astype(int))
