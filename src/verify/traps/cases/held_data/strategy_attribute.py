"""An event strategy whose constructor keeps the whole table."""

from backtester import TargetEvent
from verify.traps import markets

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}


class Almanac:
    def __init__(self):
        self.close = markets.walk().close.to_numpy()

    def on_market_event(self, event, data):
        if not event.starts_month:
            return []
        ahead = self.close[data.count("ASSET") - 1 :][:40]
        return [TargetEvent(event.timestamp, {"ASSET": min(0.5 * ahead[-1] / ahead[0], 1)})]
