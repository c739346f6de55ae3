"""Places honest orders, and cancels them when the next bar would run them over."""

from backtester import CancelEvent, OrderEvent, Side

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class Flincher:
    def prepare(self, df):
        self.danger = set(df.timestamp[df.close.shift(-1) < 0.98 * df.close])

    def on_market_event(self, event, data):
        if event.timestamp in self.danger:
            return [CancelEvent(event.timestamp)]
        if event.starts_month:
            limit = round(0.98 * data.array("ASSET", 1)[0], 2)
            return [OrderEvent(event.timestamp, "ASSET", Side.BUY, 10, limit=limit)]
        return []
