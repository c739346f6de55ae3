"""The risk limits of one run, with their running state and the breaches so far."""

from collections import Counter
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import pandas as pd

from backtester.core.money import ZERO
from backtester.core.times import format_time
from backtester.risk.limits import RiskLimits
from backtester.risk.rules import (
    AccountSnapshot,
    Intent,
    RiskState,
    loss_past_limit,
    require_within,
)

BY_HAND = "it was switched on by hand"


class Breach(NamedTuple):
    """A denied order, or a trip of the kill switch."""

    timestamp: pd.Timestamp | None
    rule: str
    reason: str

    def __str__(self) -> str:
        when = "Before the run" if self.timestamp is None else f"On {format_time(self.timestamp)}"
        return f"{when}: {self.reason}"


def format_breaches(breaches: Sequence[Breach]) -> str:
    """Say how many breaches there were, and describe the first."""
    return f"{'once' if len(breaches) == 1 else f'{len(breaches):,} times'}. {breaches[0]}"


class RiskMonitor:
    """Applies the limits to a run. It is `active` if there are limits, or once it has tripped.

    It does not see every close. The caller brings `peak` and `day_start` up to date for `observe`.
    """

    def __init__(self, limits: RiskLimits | None, equity: Decimal) -> None:
        self.active = limits is not None
        self.limits = limits = limits or RiskLimits()
        self.tripped = RiskState.initial(limits, equity).tripped  # why the kill switch is on
        self.watches_losses = any((limits.max_drawdown, limits.max_daily_loss)) and not self.tripped
        self.peak = self.day_start = equity
        self._orders: Counter[date] = Counter()
        self.breaches: list[Breach] = []

    def state(self, now: pd.Timestamp) -> RiskState:
        day = now.date()
        return RiskState(self.peak, ZERO, self.day_start, day, self._orders[day], self.tripped)

    def admit(
        self, now: pd.Timestamp, holdings: AccountSnapshot, order: Sequence[Intent], count: int = 0
    ) -> None:
        """Raise RiskLimitError unless the order may go. Add `count` to today's orders."""
        require_within(self.limits, self.state(now), holdings, order, count)
        self._orders[now.date()] += count

    def count_if_room(self, now: pd.Timestamp, count: int = 1) -> bool:
        """Add to today's orders, unless that passes their limit. Return whether it did."""
        day, most = now.date(), self.limits.max_orders_per_day
        has_room = most is None or self._orders[day] + count <= most
        self._orders[day] += count * has_room
        return has_room

    def observe(self, now: pd.Timestamp, equity: Decimal) -> None:
        """Trip the kill switch if this equity is past a loss limit."""
        if loss := loss_past_limit(self.limits, self.state(now), equity):
            self.trip(now, *loss)

    def trip(self, now: pd.Timestamp | None, rule: str, reason: str) -> None:
        if not self.tripped:
            self.active, self.tripped, self.watches_losses = True, reason, False
            self.breaches.append(Breach(now, rule, f"The kill switch tripped, as {reason}."))
