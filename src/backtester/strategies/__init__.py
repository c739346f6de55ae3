"""Ready-made strategies."""

from backtester.strategies.buy_and_hold import BuyAndHold
from backtester.strategies.signal import Signal

__all__ = ["BuyAndHold", "Signal"]
