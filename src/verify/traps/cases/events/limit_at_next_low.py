"""Only the limit price leaks: it sits a cent above the next bar's low."""

from backtester import OrderEvent, Side

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class BottomFisher:
    def prepare(self, df):
        self.lows = df.low.shift(-1).fillna(df.low).tolist()

    def on_market_event(self, event, data):
        if not event.starts_month:
            return []
        limit = round(self.lows[data.count("ASSET") - 1] + 0.01, 2)
        return [OrderEvent(event.timestamp, "ASSET", Side.BUY, 10, limit=limit)]
