"""What the guard remembers: the rules' state, and the orders that it has just let go."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from backtester.events import OrderEvent, Side
from backtester.live.account import Reading, undated_order
from backtester.money import ZERO, exact
from backtester.risk.rules import RiskState


@dataclass
class Sent:
    """An order that counts on the guard's own word, as far as the account does not show it."""

    key: str
    symbol: str
    side: Side
    limit: Decimal | None
    stop: Decimal | None
    quantity: Decimal
    unseen: Decimal
    filled: Decimal
    until: float  # seconds since 1970
    accepted: bool = False  # the send returned, and no cancel has followed

    def part(self, quantity: Decimal) -> OrderEvent:
        return undated_order(self.symbol, self.side, quantity, self.limit, self.stop)


class Shown(NamedTuple):
    """One symbol at the last reading."""

    position: Decimal
    buying: Decimal
    selling: Decimal

    @classmethod
    @exact
    def of(cls, reading: Reading, symbol: str) -> "Shown":
        orders = [o.event for o in reading.working if o.event.symbol == symbol and not o.parent]
        buying, selling = (
            sum((order.quantity for order in orders if order.side is side), ZERO) for side in Side
        )
        return cls(reading.positions.get(symbol, ZERO), buying, selling)


@dataclass
class Memory:
    risk: RiskState = RiskState(ZERO, ZERO, ZERO)  # noqa: RUF009 (frozen); no equity seen yet
    sent: list[Sent] = field(default_factory=list)
    shown: dict[str, Shown] = field(default_factory=dict)

    def add(self, key: str, order: OrderEvent, reading: Reading, until: float) -> None:
        terms = order.symbol, order.side, order.limit, order.stop
        self.sent.append(Sent(key, *terms, order.quantity, order.quantity, ZERO, until))
        self.shown[order.symbol] = Shown.of(reading, order.symbol)

    def find(self, key: str) -> Sent | None:
        return next((sent for sent in self.sent if sent.key == key), None)

    @exact
    def reconcile(self, reading: Reading, now: float) -> None:
        """Credit what is new in the account to the orders sent, oldest first.

        It goes by quantities, since a send that was cut short leaves no broker's id. Where
        changes hide each other, too little is credited, and an order counts until it lapses.
        """
        shown = {sent.symbol: Shown.of(reading, sent.symbol) for sent in self.sent}
        for symbol, after in shown.items():
            for side, filled, appeared in _changes(self.shown[symbol], after):
                for sent in self.sent:
                    if (sent.symbol, sent.side) == (symbol, side):
                        seen = min(appeared, sent.unseen)
                        sent.unseen, appeared = sent.unseen - seen, appeared - seen
                        done = min(filled, sent.quantity - sent.unseen - sent.filled)
                        sent.filled, filled = sent.filled + done, filled - done
        self.sent, self.shown = [sent for sent in self.sent if now < sent.until], shown


def _changes(before: Shown, after: Shown) -> Iterator[tuple[Side, Decimal, Decimal]]:
    """For each side, the least that must have filled, and that must have reached the broker."""
    opened = after.buying - before.buying, after.selling - before.selling
    for side, more in zip(Side, opened, strict=True):
        filled = max(side.signed(after.position - before.position), ZERO)
        yield side, filled, max(filled + more, ZERO)
