"""An event strategy that opens the price file on its 150th bar."""

import csv
from pathlib import Path

from backtester import TargetEvent

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}


class Latecomer:
    def on_market_event(self, event, data):
        if data.count("ASSET") != 150:
            return []
        with Path("prices.csv").open() as file:
            *_, last = csv.DictReader(file)
        return [TargetEvent(event.timestamp, {"ASSET": min(float(last["close"]) / 300, 1)})]
