"""Ask the cost models, and refuse answers that favour the trader."""

from decimal import Decimal, getcontext, setcontext
from typing import NamedTuple

from backtester.errors import UsageError
from backtester.events import BUY, Side
from backtester.execution.fees import BpsCommission, FeeModel, FlatCommission, PerShareCommission
from backtester.execution.slippage import FixedBpsSlippage, SlippageModel
from backtester.money import (
    BASIS_POINT,
    COST_ROUNDING,
    WIDE,
    ZERO,
    add,
    multiply,
    subtract,
    to_exact,
    to_number,
)
from backtester.times import DAY


class CostModelError(UsageError):
    """A fee or slippage model failed, or gave an answer that no market would."""


class Quote(NamedTuple):
    fill_price: Decimal
    commission: Decimal
    slippage: Decimal

    @property
    def cost(self) -> Decimal:
        return add(self.commission, self.slippage)


_BLIND_TO_VOLUME = {FlatCommission, BpsCommission, PerShareCommission, FixedBpsSlippage}


class Costs:
    def __init__(self, fees: FeeModel, slippage: SlippageModel) -> None:
        self.fees, self.slippage = fees, slippage
        self.need_volume = not {type(fees), type(slippage)} <= _BLIND_TO_VOLUME

    def quote(
        self,
        side: Side,
        quantity: Decimal,
        price: Decimal,
        volume: Decimal | None,
        limit: Decimal | None = None,
    ) -> Quote:
        """Slippage stops at `limit`."""
        model: object = self.slippage
        callers = getcontext()
        try:
            setcontext(WIDE)  # as `under` does, which would add a fifth to a quote
            paid = to_number(self.slippage.fill_price(side, quantity, price, volume), "The price")
            lost = subtract(paid, price) if side is BUY else subtract(price, paid)
            if lost < ZERO or paid <= ZERO:
                raise ValueError(
                    f"It filled at {paid}. Slippage must move the price against the trader, "
                    "and leave it above zero."
                )
            if limit is not None and side.signed(paid) > side.signed(limit):
                paid, lost = limit, subtract(limit, price)
            model = self.fees
            fee = to_exact(self.fees.commission(side, quantity, paid, volume), "The fee")
            if fee < ZERO:
                raise ValueError(f"It charged {fee}. A fee cannot be negative.")
        except Exception as error:
            raise CostModelError(
                f"{type(model).__name__} cannot price '{side} {quantity} at {price}'. {error}"
            ) from error
        finally:
            setcontext(callers)
        return Quote(paid, fee, multiply(lost.copy_abs(), quantity))


def borrow_fee(short_value: Decimal, yearly_bps: Decimal, nanos: int) -> Decimal:
    """Calendar time over a 365-day year, rounded up to 12 significant digits."""
    yearly = multiply(multiply(short_value, yearly_bps), BASIS_POINT)
    return COST_ROUNDING.divide(multiply(yearly, nanos), 365 * DAY)
