"""Recognise the same bars under another name, over another period or at another price level.

A bar is reduced to four directions: its close, high and low against the bar before, and its close
against its open. Rescaling and rounding can turn a direction into a tie, but cannot reverse it.
"""

import hashlib
import itertools
import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backtester import MarketData
from backtester.data.sheet import PRICES, Positions, Track
from backtester.times import Nanos, to_nanos

KEPT_SYMBOLS = 32
COMPARED_BARS = 2000
LEAST_AGREEING = 20  # rises, and as many falls: a short or one-way run fits many markets
MOST_REVERSED = 0.03  # an adjustment can reverse a direction on the day of its dividend

# A mark holds the four directions as digits in base 3: 0 is a tie or no bar, 1 up, 2 down.
_DIRECTIONS = np.array(list(itertools.product([0, 1, -1], repeat=4)), dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Sketch:
    symbols: int  # in the whole table
    clocks: Nanos  # a row of the bars' times and, if they have a zone, a row of their wall times
    marks: NDArray[np.uint8]  # symbols x times

    @classmethod
    def of(cls, data: MarketData, most_symbols: int | None = None) -> Self:
        tracks = list(data.tracks.values())
        kept = _spread(len(tracks), most_symbols or len(tracks))
        marks = np.zeros((len(kept), len(data.timeline)), dtype=np.uint8)
        for row, at in enumerate(kept):
            marks[row, data.timeline.searchsorted(tracks[at].times)] = _marks(tracks[at])
        wall = [] if data.zone is None else [to_nanos(data.index.tz_localize(None))]
        return cls(len(tracks), np.array([data.timeline, *wall]), marks)

    def pack(self) -> tuple[int, int, bytes, bytes]:
        steps = np.diff(self.clocks, prepend=0).astype("<i8")
        times, marks = zlib.compress(steps.tobytes()), zlib.compress(self.marks.tobytes())
        return self.symbols, self.marks.shape[1], times, marks

    @classmethod
    def unpack(cls, symbols: int, bars: int, times: bytes, marks: bytes) -> Self:
        steps = np.frombuffer(zlib.decompress(times), "<i8").reshape(-1, bars)
        rows = np.frombuffer(zlib.decompress(marks), np.uint8).reshape(-1, bars)
        return cls(symbols, steps.cumsum(axis=1), rows)

    def matches(self, whole: "Sketch") -> bool:
        """`whole` has every one of its symbols, whereas this may be a sample."""
        for mine, theirs in itertools.product(self.clocks, whole.clocks):
            _, here, there = np.intersect1d(mine, theirs, return_indices=True)
            compared = _spread(len(here), COMPARED_BARS)
            if self._shares(self.marks[:, here[compared]], whole.marks[:, there[compared]]):
                return True
        return False

    def _shares(self, mine: NDArray[np.uint8], theirs: NDArray[np.uint8]) -> bool:
        """Half of the smaller universe must be in both, and a quarter of the larger."""
        (up, down), (their_up, their_down) = _moves(mine), _moves(theirs)
        rises, falls = up @ their_up.T, down @ their_down.T
        reversals = up @ their_down.T + down @ their_up.T
        same = (np.minimum(rises, falls) >= LEAST_AGREEING) & (
            reversals <= MOST_REVERSED * (rises + falls + reversals)
        )
        stands_for = self.symbols / len(self.marks)
        shared = same.any(axis=1).sum() * stands_for
        smaller, larger = sorted([len(up) * stands_for, len(their_up)])
        return bool(shared and shared >= max(smaller / 2, larger / 4))


def exact_digest(data: MarketData) -> str:
    """Of the times and prices alone. It also recognises bars too few to sketch."""
    digests = []
    for track in data.tracks.values():
        digest = hashlib.sha256(track.times.astype("<i8").tobytes())
        for field in PRICES:
            digest.update(track.values[field].astype("<f8").tobytes())
        digests.append(digest.digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def _marks(track: Track) -> NDArray[np.uint8]:
    open_, high, low, close = (track.values[field] for field in PRICES)
    changes = [
        *(np.diff(prices, prepend=prices[0]) for prices in (close, high, low)),
        close - open_,
    ]
    marks = np.zeros(len(close), dtype=np.uint8)
    for change in changes:
        marks = marks * np.uint8(3) + (change > 0) + (change < 0) * np.uint8(2)
    return marks


def _moves(marks: NDArray[np.uint8]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where each symbol rose and fell, leaving out symbols that moved too little to tell."""
    directions = _DIRECTIONS[marks].reshape(len(marks), -1)
    up, down = directions.clip(min=0), (-directions).clip(min=0)
    telling = np.minimum(up.sum(axis=1), down.sum(axis=1)) >= LEAST_AGREEING
    return up[telling], down[telling]


def _spread(count: int, most: int) -> Positions:
    kept = min(count, most)
    return np.arange(kept) * count // max(kept, 1)
