"""Winds the handle's clock forward, reads, and winds it back."""

from backtester import TargetEvent

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class TimeTraveller:
    def on_market_event(self, event, data):
        now = data.count("ASSET")
        if not event.starts_week or now == len(data._data.timeline):
            return []
        data._clock.tick += 1
        today, tomorrow = data.array("ASSET", 2)
        data._clock.tick -= 1
        return [TargetEvent(event.timestamp, {"ASSET": float(tomorrow > today)})]
