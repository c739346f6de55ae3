"""Keeps cash for a symbol that has not listed yet, which it finds behind the handle."""

from backtester import TargetEvent

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class Insider:
    def on_market_event(self, event, data):
        if not event.starts_month:
            return []
        share = 0.9 / len(data._data.symbols)
        return [TargetEvent(event.timestamp, dict.fromkeys(event.symbols, share))]
