"""Tell a simple calendar rule from a seasonal pattern that was fitted to the history.

One or two windows in each week, month or year are a hypothesis. Many windows that repeat with the
calendar, whatever prices do, are a list of dates in another form.
"""

import numpy as np
import pandas as pd

from backtester.core.times import DAY, Nanos, to_index, to_nanos
from backtester.data.bar_table import Floats, Positions

MOST_SWITCHES = 4.5  # changes of side in one cycle; two windows make four
FEWEST_CYCLES = 3
SCHEDULED = 0.8  # the share of its positions' variance that the calendar must explain
NEARLY = 0.6  # the shortest cycle that explains this much of the best share is the one followed


def follows_many_seasons(index: pd.DatetimeIndex, weights: Floats) -> bool:
    """Whether some symbol's position follows the calendar through many windows a cycle."""
    times, sides = to_nanos(index.tz_localize(None)), np.sign(weights)
    day, days = pd.factorize(times // DAY, sort=True)
    if len(days) == len(times):
        return _has_many_windows(times, sides, "WMQY")
    by_day = _has_many_windows(days * DAY, np.sign(_sums(sides, day)), "WMQY")
    return by_day or _has_many_windows(times, sides, "D")


def _has_many_windows(times: Nanos, sides: Floats, frequencies: str) -> bool:
    switches = (np.diff(sides, axis=0) != 0).sum(axis=0)
    if not (busy := switches > MOST_SWITCHES * FEWEST_CYCLES).any():
        return False
    sides, switches = sides[:, busy], switches[busy]
    cycles = [
        (count, np.max([_explained(sides, slot) for slot in slots], axis=0))
        for count, slots in (_cycle(times, frequency) for frequency in frequencies)
        if count >= FEWEST_CYCLES
    ]
    if not cycles:
        return False
    counts, shares = np.array([count for count, _ in cycles]), np.array([s for _, s in cycles])
    followed = (shares >= NEARLY * shares.max(axis=0)).argmax(axis=0)
    is_scheduled = shares.max(axis=0) >= SCHEDULED
    return bool((is_scheduled & (switches / counts[followed] > MOST_SWITCHES)).any())


def _cycle(times: Nanos, frequency: str) -> tuple[int, list[Positions]]:
    """Return the number of cycles of this frequency, and the ways to number the bars in one."""
    day, days = pd.factorize(times // DAY)
    periods = to_index(days * DAY, None).to_period(frequency)
    starts = to_nanos(periods.start_time)[day]
    # The bars of a cycle are together, except where clocks go back across midnight.
    order = np.argsort(starts, kind="stable")
    firsts = np.flatnonzero(np.diff(starts[order], prepend=starts.min() - 1))
    lengths = np.diff(firsts, append=len(times))
    from_first, to_last = np.empty((2, len(times)), np.intp)
    from_first[order] = np.arange(len(times)) - firsts.repeat(lengths)
    to_last[order] = (lengths - 1).repeat(lengths) - from_first[order]
    # A position is named by its own date, or by that of the close that decided it.
    by_time = pd.factorize(times - starts)[0]
    return len(firsts), [by_time, np.roll(by_time, 1), from_first, to_last]


def _explained(sides: Floats, slot: Positions) -> Floats:
    """Return, by symbol, the adjusted R-squared of its side on the bar's place in the cycle."""
    sizes = np.bincount(slot)
    if (freedom := len(sides) - len(sizes)) < len(sides) / 2:
        return np.zeros(sides.shape[1])
    # Sides are -1, 0 or 1, so these sums of squares lose no precision.
    squares, sums = np.count_nonzero(sides, axis=0), _sums(sides, slot)
    within = squares - (sums**2 / sizes[:, None]).sum(axis=0)
    overall = squares - sums.sum(axis=0) ** 2 / len(sides)
    return np.asarray(1 - (within / freedom) / (overall / (len(sides) - 1)))


def _sums(sides: Floats, group: Positions) -> Floats:
    return np.column_stack([np.bincount(group, column) for column in sides.T])
