"""Sets its limit and exits from the last close, and reacts to its own fills."""

from backtester import OrderEvent, Side

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


class Bracket:
    def on_market_event(self, event, data):
        if not event.starts_month or data.account.positions or data.account.open_orders:
            return []
        limit, stop, goal = (data.array("ASSET", 1) * [0.998, 0.95, 1.05]).round(2)
        exits = {"stop_loss": stop, "take_profit": goal, "time_in_force": "day"}
        return [OrderEvent(event.timestamp, "ASSET", Side.BUY, 400, limit=limit, **exits)]
