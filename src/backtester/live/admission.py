"""Put a live account into the plain values that the engine's rules judge."""

from collections.abc import Iterator
from dataclasses import replace

from backtester.events import OrderEvent
from backtester.live.account import intent_of
from backtester.live.memory import Memory
from backtester.live.quotes import Quotes
from backtester.money import ZERO, exact, spell
from backtester.risk import RiskLimitError, RiskLimits, Shorting
from backtester.risk.rules import Holdings, Intent, reduces_risk, require_within


def require_allowed(
    order: OrderEvent, limits: RiskLimits, shorting: Shorting | None, memory: Memory, quotes: Quotes
) -> None:
    intent = intent_of(order, quotes(order.symbol))
    # An exit needs no other symbol's price, so one halted holding cannot trap the rest.
    alone = list(_outcomes(memory, quotes, order.symbol))
    if all(reduces_risk(intent, holdings) for holdings in alone):
        return
    if shorting is None and intent.quantity < 0:
        for holdings in alone:
            _require_covered(intent, holdings)
        return
    for holdings in _outcomes(memory, quotes):
        can_short = shorting is not None or any(size < 0 for size in holdings.positions.values())
        holdings = replace(holdings, can_short=can_short)
        require_within(limits, memory.risk, holdings, [intent], count=1)
        if shorting:
            _require_gross_limit(shorting, memory, holdings, intent)


def _outcomes(memory: Memory, quotes: Quotes, only: str | None = None) -> Iterator[Holdings]:
    """The ways in which the account may stand. An order must pass in each."""

    def intents(orders: list[OrderEvent]) -> list[Intent]:
        return [intent_of(o, quotes(o.symbol)) for o in orders if only in (None, o.symbol)]

    reading, unseen = quotes.reading, [sent for sent in memory.sent if sent.unseen]
    pending = intents([order.event for order in reading.working if not order.parent])
    pending += intents([sent.part(sent.unseen) for sent in unseen if sent.accepted])
    doubtful = intents([sent.part(sent.unseen) for sent in unseen if not sent.accepted])
    filled = intents([sent.part(sent.filled) for sent in memory.sent if sent.filled])
    holdings = Holdings(reading.equity, reading.positions, quotes, pending + doubtful, filled)
    yield holdings
    if doubtful:  # they may not have reached the broker
        yield replace(holdings, pending=pending + [i._replace(resting=True) for i in doubtful])
    # A limit or stop that the market has reached fills at once, and no check follows at the fill.
    reached = [i._replace(resting=i.price != quotes(i.symbol)) for i in holdings.pending]
    if reached != holdings.pending:
        yield replace(holdings, pending=reached)


@exact
def _require_covered(sale: Intent, holdings: Holdings) -> None:
    """The engine refuses such a sale at the fill, but a broker would sell short."""
    buys = [i.quantity for i in holdings.pending if i.quantity > 0 and not i.resting]
    held = holdings.positions.get(sale.symbol, ZERO)
    if not reduces_risk(sale, replace(holdings, positions={sale.symbol: held + sum(buys)})):
        raise RiskLimitError(
            "shorting",
            f"with those pending, this sale of {spell(-sale.quantity)} {sale.symbol} is more than "
            f"the {spell(held)} held. To sell short, give the guard shorting=",
        )


def _require_gross_limit(
    shorting: Shorting, memory: Memory, holdings: Holdings, intent: Intent
) -> None:
    limits = RiskLimits(max_gross_exposure=shorting.gross_limit)
    try:
        require_within(limits, memory.risk, holdings, [intent])
    except RiskLimitError as error:
        if error.value is None or error.limit is None:
            raise
        raise RiskLimitError.past("gross_limit", error.value, error.limit) from None
