"""A LiveGuard that can be told how a send ended, since a broker's tools say so in a result."""

import contextlib
import threading
from dataclasses import replace
from typing import Any

from backtester.live import LiveGuard
from backtester.risk import RiskLimitError


class ToolGuard(LiveGuard):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._thread = threading.local()

    @property
    def last_key(self) -> str:
        """Of the latest send in this thread."""
        return str(self._thread.key)

    def still_covers(self, key: str) -> bool:
        """The order still takes up its room, and the kill switch has not tripped since."""
        with self._memory() as memory:
            now = self._seconds(self._now())
            return not memory.risk.tripped and any(
                sent.key == key and now < sent.until for sent in memory.sent
            )

    def confirm(self, key: str) -> None:
        """An order that was in doubt has reached the broker."""
        self._answered(key, accepted=True)

    def withdraw(self, key: str) -> None:
        """The broker refused the order, so it takes no room and is none of the day's orders."""
        with contextlib.suppress(RiskLimitError), self._memory() as memory:
            others = [sent for sent in memory.sent if sent.key != key]
            count = memory.risk.orders_today - (len(memory.sent) - len(others))
            memory.sent, memory.risk = others, replace(memory.risk, orders_today=max(count, 0))

    def catch_up(self) -> None:
        """Before a cancel. An order that is cancelled unseen would go on counting as pending."""
        with contextlib.suppress(RiskLimitError), self._memory() as memory:
            if any(sent.unseen for sent in memory.sent):
                memory.reconcile(self._look().reading, self._seconds(self._now()))

    def _answered(self, key: str, accepted: bool) -> None:
        self._thread.key = key
        super()._answered(key, accepted)
