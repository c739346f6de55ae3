"""Find the decisions that depend on dates typed into the code.

The calendar is moved on by 28 years, which keeps every weekday, month and leap day. A rule about
month ends or Fridays then decides as before, and one about March 2009 does not.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from backtester import MarketData, Published, Shorting
from backtester.core.money import ZERO
from backtester.core.times import DAY, END_OF_TIME, Nanos, to_index, to_nanos
from backtester.data.actions import Actions, start_of
from backtester.data.bar_table import BarTable, Mask
from backtester.data.calendar import TradingCalendar
from backtester.data.upcoming import calendar_part
from backtester.settings import Settings
from verify.assumptions.columns import moved_bars
from verify.subjects.decisions import Orders
from verify.subjects.output import Output
from verify.subjects.runner import Runner

YEARS, DAYS = 28, 10_227
_YEAR = re.compile(r"(?<!\d)(?:18|19|20)\d\d")


def last_typed_bar(runner: Runner, real: Output) -> int | None:
    """Return the position among `real.times` of the last decision that rests on a typed date."""
    reference, later = real, runner.varied(edit=MovedCalendar(-END_OF_TIME)).output
    # Orders depend on the settings, which the edit changes too.
    if isinstance(real.decisions, Orders) and len(moved_bars(real, later)):
        reference = runner.varied(edit=MovedCalendar(END_OF_TIME)).output or real

    def moved(after: int = -END_OF_TIME, direction: int = 1) -> Any:
        return moved_bars(reference, runner.varied(edit=MovedCalendar(after, direction)).output)

    # A date that only marks the end of the table matters in one direction alone. That is harmless.
    if not len(bars := moved_bars(reference, later)) or not len(moved(direction=-1)):
        return None
    # Code that trains up to a date needs those bars where they are, so only later ones are moved.
    return bisect_left(range(bars[-1]), True, key=lambda bar: not len(moved(int(real.times[bar]))))


@dataclass(frozen=True)
class MovedCalendar:
    """The table, and all that is dated beside it, with the times after `after` moved 28 years."""

    after: int
    direction: int = 1

    def apply(self, data: MarketData, settings: Settings) -> tuple[MarketData, Settings]:
        actions = [
            replace(action, date=action.date + self._step)
            if start_of(action, data) > self.after
            else action
            for action in settings.actions.all
        ]
        tables = {name: self._published(table) for name, table in settings.tables.items()}
        # Rates and market rules are dated too, and a gap of 28 years must cost nothing.
        shorting = settings.shorting and Shorting(0, settings.shorting.gross_limit)
        undated = replace(settings, risk_free=None, rules=None, shorting=shorting)
        margin = settings.margin and replace(settings.margin, rate=ZERO)
        contracts = {s: each.undated() for s, each in (settings.instruments or {}).items()}
        undated = replace(undated, margin=margin, instruments=contracts)
        scored = replace(undated, start=None, end=None, warmup=settings.first_bar(data))
        moved = replace(scored, actions=Actions(actions), tables=tables, on_reject="record")
        return MarketData.of_bar_table(self._bar_table(data.bar_table)), moved

    @property
    def _step(self) -> pd.Timedelta:
        return pd.Timedelta(self.direction * DAYS * DAY)

    def _bar_table(self, table: BarTable) -> BarTable:
        old = table.timeline
        new = np.where(old > self.after, to_nanos(self._stamps(to_index(old, table.zone))), old)

        def placed(times: Nanos) -> Nanos:
            """Move each time as far as the first bar at or after it was moved."""
            if np.array_equal(times, old):
                return new
            shifts = (new - old)[old.searchsorted(times).clip(max=len(old) - 1)]
            return np.asarray(times + shifts * (times != END_OF_TIME))

        by_symbol = {
            symbol: replace(
                bars,
                times=placed(bars.times),
                deadlines=None if bars.deadlines is None else placed(bars.deadlines),
            )
            for symbol, bars in table.by_symbol.items()
        }
        times, later, frame = placed(table.times), table.times > self.after, table.frame.copy(False)
        labels = pd.Index(self._labels(table, later), name=table.labels.name)

        def column(cells: Any) -> Any:
            if pd.Index(cells).equals(table.labels):
                return labels.array
            is_time = pd.api.types.is_datetime64_any_dtype(cells)
            return self._cells(cells, later) if is_time else cells.array

        fields = {at for bars in table.by_symbol.values() for at in bars.columns.values()}
        for at in set(range(frame.shape[1])) - fields:
            cells = frame.iloc[:, at]
            is_year = at in table.extras and calendar_part(table, at) == "year"
            moved = cells.to_numpy() + self.direction * YEARS * later if is_year else column(cells)
            frame.isetitem(at, moved)
        if not isinstance(frame.index, pd.RangeIndex):
            names = frame.index.names
            levels = [column(frame.index.get_level_values(at)) for at in range(len(names))]
            index = pd.MultiIndex.from_arrays(levels, names=names)
            frame.index = index if levels[1:] else index.get_level_values(0)
        table = replace(table, frame=frame, times=times, labels=labels, by_symbol=by_symbol)
        return replace(table, calendar=table.calendar and self._calendar(table.calendar, table))

    def _calendar(self, calendar: TradingCalendar, table: BarTable) -> TradingCalendar:
        """Move the sessions with their bars, since holidays such as Easter do not repeat."""
        later = (calendar.days if calendar.step == DAY else calendar.closes) > self.after
        opens, closes = (
            np.where(later, to_nanos(self._stamps(to_index(times, table.zone))), times)
            for times in (calendar.opens, calendar.closes)
        )
        days = calendar.days + self._step.value * later
        return replace(calendar, days=days, opens=opens, closes=closes)

    def _labels(self, table: BarTable, later: Mask) -> Any:
        """Return the rows' time labels, moved but in the same type and format."""
        labels, times = table.labels, table.times
        if not pd.api.types.is_numeric_dtype(labels):
            return self._cells(labels, later)
        numbers, step = labels.to_numpy(), self._step.value
        years = to_index(times, table.zone).year.to_numpy()
        if (numbers // (unit := 10 ** (len(str(int(numbers[0]))) - 4)) == years).all():
            return numbers + self.direction * YEARS * unit * later  # such as 20240131
        span = max(int(times.max() - times.min()), 1)
        return numbers + round(float(np.ptp(numbers)) / span * step) * later  # an epoch

    def _cells(self, cells: Any, later: Mask) -> Any:
        cells = pd.Series(cells.array)
        if pd.api.types.is_datetime64_any_dtype(cells):
            moved: Any = pd.Series(self._stamps(pd.DatetimeIndex(cells)))
        else:
            moved = cells.map(self._cell)
        return cells.mask(later, moved).array

    def _cell(self, cell: Any) -> Any:
        if isinstance(cell, str):
            return _YEAR.sub(lambda year: str(int(year[0]) + self.direction * YEARS), cell, 1)
        if isinstance(cell, pd.Period):
            return (cell.start_time + self._step).to_period(cell.freqstr)
        return cell + self._step.to_pytimedelta()

    def _stamps(self, index: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """Move times by the wall clock, or in UTC if daylight saving would skip or repeat one."""
        step = self._step.as_unit(index.unit)
        wall = index.tz_localize(None) + step
        local = wall.tz_localize(index.tz, ambiguous="NaT", nonexistent="NaT")
        return local if np.array_equal(local.isna(), index.isna()) else index + step

    def _published(self, table: Published) -> Published:
        frame, later = table.frame.copy(), table.times > self.after
        for name, cells in table.frame.items():
            if name == table.at or pd.api.types.is_datetime64_any_dtype(cells):
                frame[name] = self._cells(cells, later)
        return Published(frame, table.at, key=table.key)
