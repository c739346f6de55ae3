"""From a certified strategy to a user's own broker. See docs/live.md."""

from backtester.live.account import LiveAccount, OpenOrder
from backtester.live.guard import LiveGuard
from backtester.live.orders import next_orders

__all__ = ["LiveAccount", "LiveGuard", "OpenOrder", "next_orders"]
