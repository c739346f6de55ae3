"""A strict event-driven backtester: point-in-time data, next-open fills, an exact ledger."""

from backtester.data import (
    Clock,
    ClockError,
    DataError,
    DataHandle,
    Delisting,
    Dividend,
    InsufficientHistoryError,
    LookaheadError,
    MarketData,
    Published,
    Split,
    UnknownSymbolError,
)
from backtester.engine import Engine, on_run
from backtester.errors import OrderError, ProbationError, UsageError
from backtester.events import (
    CancelEvent,
    EventQueue,
    FillEvent,
    MarketEvent,
    OrderEvent,
    Side,
    TargetEvent,
)
from backtester.execution import (
    BpsCommission,
    CostModelError,
    FeeModel,
    FixedBpsSlippage,
    FlatCommission,
    OrderState,
    OrderStatus,
    PerShareCommission,
    SlippageModel,
    SquareRootSlippage,
)
from backtester.live import LiveAccount, LiveGuard, OpenOrder, next_orders
from backtester.metrics import Metrics
from backtester.portfolio import InsufficientCashError, InsufficientPositionError, Portfolio
from backtester.result import Result
from backtester.risk import RiskLimitError, RiskLimits, Shorting
from backtester.strategies import BuyAndHold, Signal
from backtester.strategy import Strategy

__all__ = [
    "BpsCommission",
    "BuyAndHold",
    "CancelEvent",
    "Clock",
    "ClockError",
    "CostModelError",
    "DataError",
    "DataHandle",
    "Delisting",
    "Dividend",
    "Engine",
    "EventQueue",
    "FeeModel",
    "FillEvent",
    "FixedBpsSlippage",
    "FlatCommission",
    "InsufficientCashError",
    "InsufficientHistoryError",
    "InsufficientPositionError",
    "LiveAccount",
    "LiveGuard",
    "LookaheadError",
    "MarketData",
    "MarketEvent",
    "Metrics",
    "OpenOrder",
    "OrderError",
    "OrderEvent",
    "OrderState",
    "OrderStatus",
    "PerShareCommission",
    "Portfolio",
    "ProbationError",
    "Published",
    "Result",
    "RiskLimitError",
    "RiskLimits",
    "Shorting",
    "Side",
    "Signal",
    "SlippageModel",
    "Split",
    "SquareRootSlippage",
    "Strategy",
    "TargetEvent",
    "UnknownSymbolError",
    "UsageError",
    "next_orders",
    "on_run",
]
