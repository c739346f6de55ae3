"""One order on its way to the broker, and how long it counts on the guard's own word."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from backtester.live.memory import Memory
from backtester.risk import RiskLimitError

# A send that has not ended may still be on its way, so it counts for this many settle times.
UNANSWERED = 10


@dataclass(frozen=True)
class Send:
    """Times are in seconds. `key` names its entry in the memory."""

    memory: Callable[[], contextlib.AbstractContextManager[Memory]]
    now: Callable[[], float]
    settle: float
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def unanswered_until(self, now: float) -> float:
        return now + UNANSWERED * self.settle

    @contextlib.contextmanager
    def underway(self) -> Iterator["Send"]:
        """The body sends it. If that raises, the order is in doubt."""
        accepted = False
        try:
            yield self
            accepted = True
        finally:
            # Failing here would pass for a denial of an order that has gone. It stays in doubt.
            with contextlib.suppress(RiskLimitError), self.memory() as memory:
                if sent := memory.find(self.key):
                    sent.until, sent.accepted = self.now() + self.settle, accepted

    def renew(self) -> bool:
        """Keep its room for another attempt, unless that has lapsed or the switch has tripped."""
        with self.memory() as memory:
            now, sent = self.now(), memory.find(self.key)
            if memory.risk.tripped or sent is None or now >= sent.until:
                return False
            sent.until = self.unanswered_until(now)
            return True

    def withdraw(self) -> None:
        """The broker refused the order, so it takes no room and is none of the day's orders."""
        with contextlib.suppress(RiskLimitError), self.memory() as memory:
            if sent := memory.find(self.key):
                memory.sent.remove(sent)
                count = max(memory.risk.orders_today - 1, 0)
                memory.risk = replace(memory.risk, orders_today=count)
