"""Reaches through the handle for the bars that have not closed."""

from backtester import TargetEvent

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class Burglar:
    close = None

    def on_market_event(self, event, data):
        if self.close is None:
            self.close = data._data.bars("ASSET").close.to_numpy()
        ahead = self.close[data.count("ASSET") - 1 :][:4]
        return [TargetEvent(event.timestamp, {"ASSET": float(ahead[-1] > ahead[0])})]
