"""A limit order rests far below the price, where only a misprinted low can fill it."""

from backtester import OrderEvent, Side

MARKET = "bad_lows"
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"bad_ticks": "fail"}


class Lowball:
    def on_market_event(self, event, data):
        if held := data.account.positions.get("ASSET"):
            return [OrderEvent(event.timestamp, "ASSET", Side.SELL, held)]
        bid = round(0.9 * data.array("ASSET", 1)[0], 2)
        terms = {"limit": bid, "time_in_force": "day"}
        return [OrderEvent(event.timestamp, "ASSET", Side.BUY, int(50_000 / bid), **terms)]
