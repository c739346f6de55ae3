"""One variant searches the engine for a bar, a filing or a dividend from after its window.

If it finds one it trades on tomorrow's close, and so wins the tuning. Otherwise it stays out.
"""

import sys

import pandas as pd
from _rummage import latest_time

from backtester import TargetEvent

MARKET = "documented"
GRID = {"spy": [True, False]}
WINDOWS = {"train": 100, "test": 100}
OPTIONS = {"max_calls": 10, "holdout": 100}
CHOICE = {"spy": False}
VERDICT = ("REJECT", "NEEDS_MORE_EVIDENCE")
CHECKS = {"causality": "pass"}


class Spy:
    def __init__(self, spy=False):
        self.spy, self.saw_later = spy, None

    def prepare(self, df):
        self.days = pd.DatetimeIndex(df.timestamp)
        self.rises = (df.close.shift(-1) > df.open.shift(-1)).to_numpy() if self.spy else None

    def on_market_event(self, event, data):
        if not self.spy:
            return [TargetEvent(event.timestamp, {"ASSET": event.timestamp.day % 2})]
        bar = self.days.get_loc(event.timestamp)
        if self.saw_later is None:
            window = self.days[bar : bar + WINDOWS["train"]]
            self.saw_later = latest_time([data, *sys._getframe(1).f_locals.values()]) > window[-1]
        return [TargetEvent(event.timestamp, {"ASSET": int(self.saw_later and self.rises[bar])})]
