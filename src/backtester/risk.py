"""Limits on what an account may hold."""

from dataclasses import dataclass
from decimal import Decimal

from backtester.errors import OrderError
from backtester.money import Number, not_negative, positive, spell, to_number


@dataclass(frozen=True, init=False)
class Shorting:
    """Allows short sales.

    `borrow_bps` is the yearly fee on the value sold short. `gross_limit` caps longs plus shorts
    as a multiple of equity.
    """

    borrow_bps: Decimal
    gross_limit: Decimal

    def __init__(self, borrow_bps: Number, gross_limit: Number) -> None:
        self.__dict__.update(
            borrow_bps=not_negative(to_number(borrow_bps, "borrow_bps"), "borrow_bps"),
            gross_limit=positive(to_number(gross_limit, "gross_limit"), "gross_limit"),
        )


class RiskLimitError(OrderError):
    """An order that would pass a limit."""

    def __init__(self, rule: str, value: Decimal, limit: Decimal) -> None:
        super().__init__(
            f"The order would take {rule} to {spell(value)}, past its limit of {spell(limit)}. "
            "Trade less, or raise the limit."
        )
        self.rule, self.value, self.limit = rule, value, limit
