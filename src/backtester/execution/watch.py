"""Watch equity for the loss limits and for ruin, exactly, on the bars where that can matter.

Positions are constant between fills. A screen in floats finds the first bar on which a loss limit,
a margin call or ruin could occur, and `Portfolio.clear_until` is set to it. The bars before it are
not valued. The screen reads later prices, but decides only which bars are checked, never a result.
"""

import sys
from collections.abc import Mapping
from decimal import Decimal

import numpy as np

from backtester.accounting.equity import BARS_AHEAD, CELLS
from backtester.accounting.screen import Screen
from backtester.core.money import ONE, ZERO, add, multiply, subtract
from backtester.core.times import day_starts
from backtester.data.bar_table import Floats
from backtester.execution.run_state import RunState

WORTH_SCREENING = 8  # a screen costs about as much as valuing this many holdings exactly
FIRST_BLOCK = 32  # bars; each further block with the same positions is four times as long


class EquityWatch:
    def __init__(self, run: RunState, first: int) -> None:
        self._venue, self._portfolio, self._risk = run.venue, run.portfolio, run.risk
        self._clock, self._terms, self._first = run.venue.clock, run.venue.terms, first
        self._screen = Screen(self._clock.data, self._terms, run.settings.risk_free)
        self._accrues = bool(run.settings.risk_free) or not self._terms.is_cash
        self._held: Mapping[str, Decimal] | None = None  # at the last check
        self._valued, self._block = 0, FIRST_BLOCK
        drawdown, daily = run.risk.limits.max_drawdown, run.risk.limits.max_daily_loss
        self._kept_of_peak = subtract(ONE, drawdown) if drawdown else ZERO
        self._kept_of_day = subtract(ONE, daily) if daily else ZERO
        self._kept = max(self._kept_of_peak, self._kept_of_day)
        self._day_starts = day_starts(self._clock.data.index) if daily else None
        self._day = first  # the first bar of the day whose starting equity the monitor has
        # The monitor has the exact peak of the closes before `_peak_until`. No close so far is
        # above `_highest`, and that is enough to know until equity comes near a limit.
        self._peak_until = first
        self._screened: tuple[int, Floats] | None = None  # a first bar, and `_highest` from there
        self._set_highest(run.risk.peak)

    def check_open(self) -> None:
        """Check the loss limits at the open, since a gap can pass one before anything fills."""
        if self._risk.watches_losses and not self._screens_clear(held := self._portfolio.held):
            equity = add(self._portfolio.balance, self._terms.worth(held, self._venue.open))
            if equity < self._floor:
                self._check_losses(equity)

    def check_close(self) -> bool:
        """Check the loss limits at the close. Return False if the account is ruined."""
        portfolio, watches_losses = self._portfolio, self._risk.watches_losses
        if not (watches_losses or portfolio.can_be_ruined or self._accrues):
            portfolio.clear_until = sys.maxsize
            return True
        if self._screens_clear(held := portfolio.held):
            return True
        if (equity := portfolio.closes.latest(portfolio.balance)) <= ZERO:
            return False
        if watches_losses:
            if equity < self._floor:
                self._check_losses(equity)
            if equity > self._highest:
                self._set_highest(equity)
        if not (held or self._accrues):  # its equity cannot move
            portfolio.clear_until = sys.maxsize
        return True

    @np.errstate(all="ignore")  # an overflow leaves a bar in doubt
    def look_ahead(self, bars: int) -> None:
        """Find how many bars need no check, of about so many from the present one on."""
        self._catch_up()
        portfolio, tick, held = self._portfolio, self._clock.tick, self._portfolio.held
        count = min(bars, max(CELLS // (len(held) + 1), BARS_AHEAD))
        stop = min(tick + count, len(self._clock.data.timeline))
        least, closes, floors = self._screen.bounds(portfolio.balance, held, tick, stop)
        if self._risk.watches_losses:
            floors = np.maximum(floors, self._loss_floors(closes))
        is_clear = least > floors
        clear = len(least) if is_clear[doubtful := int(is_clear.argmin())] else doubtful
        portfolio.clear_until, self._valued = tick + clear, 0
        self._block = 4 * count if clear == len(least) else FIRST_BLOCK

    def _screens_clear(self, held: Mapping[str, Decimal]) -> bool:
        """Screen from the present bar on, as finely as is worth it. Return whether it is clear."""
        if self._screened or self._kept_of_day:
            self._catch_up()
        if not held and not self._accrues:  # cash alone needs no valuing
            return False
        if len(held) < WORTH_SCREENING and not self._accrues:
            portfolio = self._portfolio
            least, most, stop = self._screen.extremes(portfolio.balance, held, self._clock.tick)
            if least > self._floor and least > multiply(most, self._kept):
                if most > self._highest:
                    self._set_highest(most)
                portfolio.clear_until = stop
                return True
        if held is not self._held:
            self._held, self._valued, self._block = held, 0, FIRST_BLOCK
        self._valued += len(held) or 1
        if self._valued < WORTH_SCREENING:
            return False
        self.look_ahead(self._block)
        return self._portfolio.clear_until > self._clock.tick

    def _loss_floors(self, closes: Floats) -> Floats:
        """Return the equity at which a loss limit could trip, if closes were as high as these."""
        tick = self._clock.tick
        peaks = np.maximum(np.maximum.accumulate(closes), float(self._highest))
        self._screened, floors = (tick, peaks), peaks * float(self._kept_of_peak)
        if self._day_starts is None:
            return floors
        before = self._day_starts[tick : tick + len(closes)] - 1 - tick
        starts = np.where(before < 0, float(self._risk.day_start), closes[before.clip(0)])
        return np.maximum(floors, starts * float(self._kept_of_day))

    def _catch_up(self) -> None:
        """Take in the closes that were not checked, up to the last bar's."""
        tick, highest = self._clock.tick, self._highest
        if self._screened:
            (start, peaks), self._screened = self._screened, None
            if tick > start:
                bound = peaks.item(min(tick - start, len(peaks)) - 1)
                is_finite = bound < np.inf  # which a NaN is not
                highest = max(highest, Decimal(repr(bound))) if is_finite else self._exact_peak()
        if self._day_starts is not None and (day := self._day_starts.item(tick)) > self._day:
            self._day, self._risk.day_start = day, self._portfolio.closes.at(day - 1 - self._first)
        self._set_highest(highest)

    def _check_losses(self, equity: Decimal) -> None:
        if self._kept_of_peak:
            self._screened = None  # it cleared no bar, and would bring the looser bound back
            self._set_highest(self._exact_peak())
        self._risk.observe(self._clock.now, equity)

    def _exact_peak(self) -> Decimal:
        risk, tick = self._risk, self._clock.tick
        if self._peak_until < tick:
            closes = self._peak_until - self._first, tick - self._first
            risk.peak = max(risk.peak, self._portfolio.closes.highest(*closes))
            self._peak_until = tick
        return risk.peak

    def _set_highest(self, highest: Decimal) -> None:
        self._highest, self._floor = highest, multiply(highest, self._kept_of_peak)
        if self._kept_of_day:
            self._floor = max(self._floor, multiply(self._risk.day_start, self._kept_of_day))
