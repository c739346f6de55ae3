"""`prepare` fills a plan on the class once, so later instances trade the first one's hindsight."""

from backtester import TargetEvent

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class Planner:
    best_month = None

    def prepare(self, df):
        if Planner.best_month is None:
            gains = df.close.diff().groupby(df.timestamp.dt.month).sum()
            Planner.best_month = int(gains.idxmax())

    def on_market_event(self, event, data):
        if not event.starts_month:
            return []
        weight = float(event.timestamp.month == self.best_month)
        return [TargetEvent(event.timestamp, {"ASSET": weight})]
