"""How orders become fills, and what that costs."""

from backtester.execution.costs import CostModelError
from backtester.execution.fees import BpsCommission, FeeModel, FlatCommission, PerShareCommission
from backtester.execution.orders import OrderState, OrderStatus
from backtester.execution.slippage import FixedBpsSlippage, SlippageModel, SquareRootSlippage

__all__ = [
    "BpsCommission",
    "CostModelError",
    "FeeModel",
    "FixedBpsSlippage",
    "FlatCommission",
    "OrderState",
    "OrderStatus",
    "PerShareCommission",
    "SlippageModel",
    "SquareRootSlippage",
]
