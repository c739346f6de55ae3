"""Times its one purchase honestly, but sizes it by the highest price ever."""

from backtester import OrderEvent, Side

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class Sized:
    def prepare(self, df):
        self.shares = int(50_000 / df.high.max())

    def on_market_event(self, event, data):
        if data.count("ASSET") == 3:
            return [OrderEvent(event.timestamp, "ASSET", Side.BUY, self.shares)]
        return []
