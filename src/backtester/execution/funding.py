"""Whether the account can carry a set of fills."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from backtester.events import FillEvent, Side
from backtester.money import ZERO, exact
from backtester.portfolio import (
    InsufficientCashError,
    InsufficientPositionError,
    Portfolio,
    cash_flow,
)
from backtester.risk import RiskLimitError, Shorting


class Exposure(NamedTuple):
    long: Decimal
    short: Decimal  # as a positive value


@exact
def exposure(positions: Mapping[str, Decimal], price: Callable[[str], Decimal]) -> Exposure:
    values = [quantity * price(symbol) for symbol, quantity in positions.items()]
    return Exposure(
        sum((value for value in values if value > 0), ZERO),
        -sum((value for value in values if value < 0), ZERO),
    )


@exact
def require_funded(
    order: object,
    fills: Sequence[FillEvent],
    portfolio: Portfolio,
    price: Callable[[str], Decimal],
    shorting: Shorting | None,
) -> None:
    """Judge the fills of one order together, one per symbol, before any is booked."""
    when = fills[0].timestamp
    spent = -sum(map(cash_flow, fills), ZERO)
    after = {f.symbol: portfolio.position(f.symbol) + f.side.signed(f.quantity) for f in fills}
    for fill in fills:
        if after[fill.symbol] < 0 and shorting is None:
            held = portfolio.position(fill.symbol)
            raise InsufficientPositionError(fill.symbol, when, fill.quantity, held)

    long, short = exposure({**portfolio.held, **after}, price) if shorting else (ZERO, ZERO)
    bought = [after[fill.symbol] for fill in fills if fill.side is Side.BUY]
    if any(position > 0 for position in bought):
        available = portfolio.cash - short  # what is owed on shorts is collateral
        if spent > available:
            raise InsufficientCashError(str(order), when, spent, available)
    elif not bought and spent > max(portfolio.cash, ZERO):  # a fee above a sale's proceeds
        raise InsufficientCashError(str(order), when, spent, portfolio.cash)

    if shorting and any(fill.side.signed(after[fill.symbol]) > 0 for fill in fills):
        limit = shorting.gross_limit * (portfolio.cash - spent + long - short)
        if long + short > limit:
            raise RiskLimitError.past("gross_limit", long + short, limit)
