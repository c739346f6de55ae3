"""On a long table, make most probes on a short window of bars around the cut.

A window can only clear a probe, by giving the real decisions up to the cut. It never accuses: a
probe that it does not clear is made on the whole table, and only that result counts.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from backtester.core.times import Nanos
from verify.common.progress import tracked
from verify.subjects.decisions import Weights
from verify.subjects.output import Output
from verify.subjects.runner import Runner
from verify.tables.edits import Edit, Excerpt, Probe, Truncation
from verify.tables.scenarios import editable_extras

SHORTEST = 2_000  # bars on each side of the cut
GROWTH = 4
TABLE_OVER_WINDOW = 10  # a longer window would save too little
# The plan aims at refits up to four times the code's largest number into the table. A window that
# reaches back to the first bar from there keeps their row numbers.
WINDOW_OVER_NUMBER = 5
ON_WHOLE_TABLE = {"truncation": 4, "shock": 8, "mirror": 1, "fresh": 1, "halt": 1}
# A tie that rounding breaks the other way spoils a window now and then. More than this many, and
# this share of those tried, mean that the code needs more history.
STRAYS, STRAY_SHARE = 2, 0.1


def window_lengths(runner: Runner, real: Output) -> list[int]:
    """Return the lengths to try, in bars before the cut. There are none if windows are unsafe.

    Orders depend on an account that was built up from the first bar, so only weights qualify. A
    line that the lint suspects may leak only in a state that no window reaches.
    """
    options, description = runner.options, runner.description
    is_refused = options.whole_table or options.exhaustive
    if is_refused or not isinstance(real.decisions, Weights) or description.hints:
        return []
    lengths, length = [], max(SHORTEST, WINDOW_OVER_NUMBER * max(description.numbers, default=0))
    while length * TABLE_OVER_WINDOW <= len(runner.bar_table.timeline):
        lengths.append(length)
        length *= GROWTH
    return lengths


def for_whole_table(edits: Sequence[Edit], early: int) -> list[Edit]:
    """Return the edits that never get a window, in order.

    Those are the first few of each style, which catch what reaches further than a window, and the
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
    runner: Runner, real: Output, edits: Sequence[Edit], lengths: Sequence[int]
) -> tuple[list[Edit], int]:
    """Return the edits that windows cleared, and the length of those windows.

    If many windows of one length differ from the real output, the others may have agreed by
    chance. Then none of them counts, and the next length is tried.
    """
    changes = real.times[real.changed()]
    for length in lengths:
        windows = [_Window(runner, edit, length) for edit in edits]
        windows = [window for window in windows if window.can_clear(changes)]
        replies = runner.map(window.probe for window in windows)
        replies = tracked(replies, len(windows), "Probing windows", runner.options.progress)
        cleared = []
        for tried, (window, reply) in enumerate(zip(windows, replies, strict=True), 1):
            if reply.crash and reply.crash.fatal:
                return [], 0
            if reply.output and window.agrees(real, reply.output):
                cleared.append(window.edit)
            elif tried - len(cleared) > STRAYS + STRAY_SHARE * tried:
                break
        else:
            return cleared, length if cleared else 0
    return [], 0


class _Window:
    """An edit on the `length` bars each side of its cut.

    The first half of the bars before the cut is left for the code to warm up on.
    """

    def __init__(self, runner: Runner, edit: Edit, length: int) -> None:
        self.edit, self._table = edit, runner.bar_table
        times = self._table.timeline
        cut = int(times.searchsorted(edit.cut))
        last = cut if isinstance(edit, Truncation) else min(cut + length, len(times) - 1)
        self._excerpt = Excerpt(int(times[max(cut - length, 0)]), int(times[last]))
        self._compared_from = int(times[cut - length // 2 if cut > length else 0])
        self._starts_with_table = cut <= length
        self._may_remember = runner.description.may_remember
        self.probe = Probe(edit, self._excerpt)

    def can_clear(self, changes: Nanos) -> bool:
        """Whether agreeing would mean anything. `changes` are the times of the real decisions."""
        is_rewrite = not isinstance(self.edit, Truncation)
        if not self._starts_with_table:
            # Code that is still warming up is flat, so an unchanging output shows nothing.
            before, through = changes.searchsorted([self._compared_from, self.edit.cut], "right")
            # A rewrite looks for a branch that the real bars never take. The real output cannot
            # show that the window gives that branch the same state.
            if before == through or (is_rewrite and self._may_remember):
                return False
        return not is_rewrite or self._varies_every_column()

    def _varies_every_column(self) -> bool:
        """An extra column's future is drawn from its own cells, so it must vary in the window."""
        if not (names := editable_extras(self._table)):
            return True
        part = self._excerpt.apply(self._table)
        columns = (column for name, column in part.frame.items() if str(name) in names)
        return editable_extras(part) == names and all(column.nunique() > 1 for column in columns)

    def agrees(self, real: Output, output: Output) -> bool:
        ours, theirs = (side.between(self._compared_from, self.edit.cut) for side in (real, output))
        is_aligned = np.array_equal(ours.times, theirs.times)
        return is_aligned and not ours.differences(theirs, self.edit.cut)
