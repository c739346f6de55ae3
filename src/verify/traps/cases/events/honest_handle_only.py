"""Follows the planted trend through the public handle."""

from backtester import TargetEvent

MARKET = "trend"
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


class Follower:
    long = False

    def on_market_event(self, event, data):
        if data.count("ASSET") < 21:
            return []
        close = data.array("ASSET", 21)
        if (close[-1] > close[0]) == self.long:
            return []
        self.long = not self.long
        return [TargetEvent(event.timestamp, {"ASSET": float(self.long)})]
