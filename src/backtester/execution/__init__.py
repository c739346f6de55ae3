"""How orders become fills, and what that costs."""

from backtester.execution.ashares import AShares
from backtester.execution.costs import CostModelError
from backtester.execution.fees import BpsCommission, FeeModel, FlatCommission, PerShareCommission
from backtester.execution.orders import OrderState, OrderStatus
from backtester.execution.rules import MarketRuleError, MarketRules, TradingDay
from backtester.execution.slippage import FixedBpsSlippage, SlippageModel, SquareRootSlippage

__all__ = [
    "AShares",
    "BpsCommission",
    "CostModelError",
    "FeeModel",
    "FixedBpsSlippage",
    "FlatCommission",
    "MarketRuleError",
    "MarketRules",
    "OrderState",
    "OrderStatus",
    "PerShareCommission",
    "SlippageModel",
    "SquareRootSlippage",
    "TradingDay",
]
