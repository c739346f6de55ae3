"""A strict event-driven backtester: point-in-time data, next-open fills, an exact ledger."""

from backtester.data import (
    Clock,
    ClockError,
    DataError,
    DataHandle,
    InsufficientHistoryError,
    LookaheadError,
    MarketData,
    UnknownSymbolError,
)
from backtester.engine import Engine, on_run
from backtester.errors import OrderError, ProbationError, UsageError
from backtester.events import EventQueue, FillEvent, MarketEvent, OrderEvent, Side, TargetEvent
from backtester.execution import (
    BpsCommission,
    CostModelError,
    FeeModel,
    FixedBpsSlippage,
    FlatCommission,
    OrderState,
    PerShareCommission,
    SlippageModel,
)
from backtester.metrics import Metrics
from backtester.portfolio import InsufficientCashError, InsufficientPositionError, Portfolio
from backtester.result import Result
from backtester.risk import RiskLimitError, Shorting
from backtester.strategies import BuyAndHold, Signal
from backtester.strategy import Strategy

__all__ = [
    "BpsCommission",
    "BuyAndHold",
    "Clock",
    "ClockError",
    "CostModelError",
    "DataError",
    "DataHandle",
    "Engine",
    "EventQueue",
    "FeeModel",
    "FillEvent",
    "FixedBpsSlippage",
    "FlatCommission",
    "InsufficientCashError",
    "InsufficientHistoryError",
    "InsufficientPositionError",
    "LookaheadError",
    "MarketData",
    "MarketEvent",
    "Metrics",
    "OrderError",
    "OrderEvent",
    "OrderState",
    "PerShareCommission",
    "Portfolio",
    "ProbationError",
    "Result",
    "RiskLimitError",
    "Shorting",
    "Side",
    "Signal",
    "SlippageModel",
    "Strategy",
    "TargetEvent",
    "UnknownSymbolError",
    "UsageError",
    "on_run",
]
