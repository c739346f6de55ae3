"""An event strategy, run on invented prices and then judged."""

from backtester import Engine, FixedBpsSlippage, FlatCommission, MarketData, TargetEvent
from backtester.data.synthetic import planted_trend
from verify import verify_run


class Breakout:
    """Buy at a 20-bar high, and sell at a 20-bar low."""

    def on_market_event(self, event, data):
        closes, held = data.array("AAA", 20), data.account.positions
        if not held and closes[-1] == closes.max():
            return [TargetEvent(event.timestamp, {"AAA": 1})]
        if held and closes[-1] == closes.min():
            return [TargetEvent(event.timestamp, {})]
        return []


if __name__ == "__main__":
    engine = Engine(
        MarketData(planted_trend(2500), symbol="AAA"),
        Breakout(),
        initial_cash=50_000,
        fees=FlatCommission("0.50"),
        slippage=FixedBpsSlippage(3),
        warmup=20,
    )
    print(verify_run(engine.run(), n_trials=1))
