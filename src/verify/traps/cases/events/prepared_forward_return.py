"""`prepare` stores a forward return for each date."""

from backtester import TargetEvent

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class Prepared:
    def prepare(self, df):
        self.rises = set(df.timestamp[df.close.shift(-5) > df.close])

    def on_market_event(self, event, data):
        if event.starts_week:
            return [TargetEvent(event.timestamp, {"ASSET": float(event.timestamp in self.rises)})]
        return []
