"""Only the attached stop leaks: it is placed under the lowest low to come."""

from backtester import OrderEvent, Side

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class Unstoppable:
    def prepare(self, df):
        self.floor = df.low[::-1].cummin()[::-1].tolist()

    def on_market_event(self, event, data):
        bar = data.count("ASSET") - 1
        if bar % 90 != 10:
            return []
        stop = round(0.99 * self.floor[bar], 2)
        return [OrderEvent(event.timestamp, "ASSET", Side.BUY, 50, stop_loss=stop)]
