"""From a certified strategy to a user's own broker. See docs/guides/live.md."""

from backtester.live.account import LiveAccount, OpenOrder
from backtester.live.guard import LiveGuard
from backtester.live.orders import next_orders
from backtester.live.state import GuardState

__all__ = ["GuardState", "LiveAccount", "LiveGuard", "OpenOrder", "next_orders"]
