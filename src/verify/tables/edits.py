"""Tables that agree with the real one up to a cut, and differ after it."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from backtester.core.times import END_OF_TIME
from backtester.data.bar_table import BarTable
from verify.tables import scenarios

Style: TypeAlias = Literal["mirror", "fresh", "shock", "halt", "nudge"]


@dataclass(frozen=True)
class Truncation:
    cut: int  # the last time that is left as it was

    style = "truncation"
    description = "with the later rows removed"

    def apply(self, table: BarTable) -> BarTable:
        return table.until(self.cut)


@dataclass(frozen=True)
class Rewrite:
    cut: int
    style: Style
    variant: int = 0  # the random seed; an even one shocks prices up, and an odd one down
    hole: int = 0  # bars removed just after the cut
    column: str | None = None  # edit only this column; None edits them all
    scale: float = 1.0  # the share of the edit to apply
    span: int = 1  # the bars that a nudge changes

    @property
    def description(self) -> str:
        what = {
            "mirror": "with the later returns mirrored",
            "fresh": "with another random future",
            "shock": "with a planted shock after it",
            "halt": "with trading halted after it",
            "nudge": "with only the next bar changed",
        }[self.style]
        return what + f", and {self.hole} bars missing" * bool(self.hole)

    @property
    def is_planted(self) -> bool:
        return self.style in ("shock", "halt", "nudge")

    def fair_on(self, table: BarTable) -> "Rewrite":
        """Return it without its hole if the table has a calendar, on which code may rely."""
        return replace(self, hole=0) if table.calendar else self

    def apply(self, table: BarTable) -> BarTable:
        following = table.timeline[table.timeline.searchsorted(self.cut, "right") :]
        if self.hole and len(following) > 1:
            resumes = following[min(self.hole, len(following) - 1)]
            table = table.select((table.times <= self.cut) | (table.times >= resumes))
        return scenarios.rewritten(
            table, self.cut, self.style, self.variant, self.column, self.scale, self.span
        )


Edit: TypeAlias = Truncation | Rewrite


@dataclass(frozen=True)
class Excerpt:
    """A range of times and symbols: a window to probe on, or a small reproducer of a leak."""

    first: int
    last: int
    symbols: tuple[str, ...] | None = None

    def apply(self, table: BarTable) -> BarTable:
        if self.symbols is not None:
            chosen = np.zeros(len(table.times), dtype=bool)
            for symbol in self.symbols:
                chosen[table.by_symbol[symbol].rows] = True
            table = table.select(chosen)
        return table.between(self.first, self.last)


@dataclass(frozen=True)
class Probe:
    """One table to call the code on, given as changes to the real one.

    It is small enough to send to a worker.
    """

    edit: Edit | None = None
    excerpt: Excerpt | None = None
    stop: int | None = None  # compare outputs up to this time, rather than up to the cut

    @property
    def until(self) -> int:
        if self.stop is not None:
            return self.stop
        return self.edit.cut if self.edit else END_OF_TIME

    def apply(self, table: BarTable) -> BarTable:
        table = self.excerpt.apply(table) if self.excerpt else table
        return self.edit.apply(table) if self.edit else table

    def unedited(self) -> "Probe":
        return replace(self, edit=None, stop=self.until)

    def tables(self, table: BarTable) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the real rows and the edited ones, as user code gets them."""
        return self.unedited().apply(table).copy_frame(), self.apply(table).copy_frame()


WHOLE = Probe()
