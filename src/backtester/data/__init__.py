"""Bars, and the point-in-time view of them that a strategy gets."""

from backtester.data.clock import Clock
from backtester.data.errors import (
    ClockError,
    DataError,
    InsufficientHistoryError,
    LookaheadError,
    UnknownSymbolError,
)
from backtester.data.handle import DataHandle
from backtester.data.market import MarketData

__all__ = [
    "Clock",
    "ClockError",
    "DataError",
    "DataHandle",
    "InsufficientHistoryError",
    "LookaheadError",
    "MarketData",
    "UnknownSymbolError",
]
