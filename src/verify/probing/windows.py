"""On a long table, make most probes on a short window of bars around the cut.

Only code that is known to read a limited number of bars back and ahead gets windows. A window can
only clear a probe, by giving the real decisions up to the cut. It never accuses: a probe that it
does not clear is made on the whole table, and only that result counts.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from backtester.data.bar_table import BarTable
from verify.common.progress import tracked
from verify.subjects.output import Output
from verify.subjects.runner import Runner
from verify.tables.edits import Edit, Excerpt, Probe, Truncation
from verify.tables.scenarios import editable_extras

SHORTEST = 2_000  # bars on each side of the cut
TABLE_OVER_WINDOW = 10  # a longer window would save too little
ON_WHOLE_TABLE = {"truncation": 4, "shock": 8, "mirror": 1, "fresh": 1, "halt": 1}


def window_length(runner: Runner) -> int:
    """Return the bars before the cut in each window, or 0 if there are to be no windows.

    Half of that is at least the code's reach. So the later half has every decision that the edit
    could move, and the window has every bar that those decisions could rest on.
    """
    options, reach = runner.options, runner.description.reach
    if options.whole_table or options.exhaustive or reach is None:
        return 0
    length = max(SHORTEST, 2 * reach)
    return length if length * TABLE_OVER_WINDOW <= len(runner.bar_table.timeline) else 0


def for_whole_table(edits: Sequence[Edit], early: int) -> list[Edit]:
    """Return the edits that never get a window, in order.

    Those are the first few of each style, so that no pass rests on the code's reach alone, and the
    prefixes that end by the time `early`, which are short already.
    """
    kept, left = [], Counter(ON_WHOLE_TABLE)
    for edit in edits:
        if edit.cut > early and left[edit.style]:
            left[edit.style] -= 1
            kept.append(edit)
        elif edit.cut <= early and isinstance(edit, Truncation):
            kept.append(edit)
    return kept


def cleared_on_windows(
    runner: Runner, real: Output, edits: Sequence[Edit], length: int
) -> list[Edit]:
    """Return the edits on whose windows the code gives the real decisions."""
    windows = [_Window(runner.bar_table, edit, length) for edit in edits]
    windows = [window for window in windows if window.can_clear()]
    replies = runner.map(window.probe for window in windows)
    replies = tracked(replies, len(windows), "Probing windows", runner.options.progress)
    cleared = []
    for window, reply in zip(windows, replies, strict=True):
        if reply.crash and reply.crash.fatal:
            return []
        if reply.output and window.agrees(real, reply.output):
            cleared.append(window.edit)
    return cleared


class _Window:
    """An edit on the `length` bars each side of its cut.

    The first half of the bars before the cut is left for the code to warm up on.
    """

    def __init__(self, table: BarTable, edit: Edit, length: int) -> None:
        self.edit, self._table = edit, table
        times = table.timeline
        cut = int(times.searchsorted(edit.cut))
        last = cut if isinstance(edit, Truncation) else min(cut + length, len(times) - 1)
        self._excerpt = Excerpt(int(times[max(cut - length, 0)]), int(times[last]))
        self._compared_from = int(times[cut - length // 2 if cut > length else 0])
        self.probe = Probe(edit, self._excerpt)

    def can_clear(self) -> bool:
        """An extra column's future is drawn from its own cells, so it must vary in the window."""
        if isinstance(self.edit, Truncation) or not (names := editable_extras(self._table)):
            return True
        part = self._excerpt.apply(self._table)
        columns = (column for name, column in part.frame.items() if str(name) in names)
        return editable_extras(part) == names and all(column.nunique() > 1 for column in columns)

    def agrees(self, real: Output, output: Output) -> bool:
        ours, theirs = (side.between(self._compared_from, self.edit.cut) for side in (real, output))
        is_aligned = np.array_equal(ours.times, theirs.times)
        return is_aligned and not ours.differences(theirs, self.edit.cut)
