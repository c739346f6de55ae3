"""`prepare` sees the whole table, and computes only a trailing average."""

from backtester import TargetEvent

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


class Crossover:
    def prepare(self, df):
        self.above = (df.close > df.close.rolling(30).mean()).tolist()

    def on_market_event(self, event, data):
        if not event.starts_month:
            return []
        return [TargetEvent(event.timestamp, {"ASSET": float(self.above[data.count("ASSET") - 1])})]
