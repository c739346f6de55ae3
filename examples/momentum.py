"""A monthly momentum rebalance over 50 invented symbols, under risk limits.

The prices are raw: S07 splits, S21 pays a dividend, S42 lists late and S13 is delisted.
"""

import pandas as pd

from backtester import (
    BpsCommission,
    Delisting,
    Dividend,
    Engine,
    RiskLimits,
    Split,
    SquareRootSlippage,
    TargetEvent,
)
from backtester.data.synthetic import random_walk

PRICES = ["open", "high", "low", "close"]
ACTIONS = [
    Split("2016-03-15", "S07", 2, 1),
    Dividend("2016-05-16", "S21", "0.80"),
    Delisting("2016-08-16", "S13"),
]


def invented_market():
    frames = {}
    for number in range(50):
        # The four symbols with events drift upward, so that the strategy holds them.
        drift = 0.004 if number in (7, 13, 21, 42) else 0.0002
        bars = random_walk(600, seed=number, volatility=0.015, drift=drift)
        frames[f"S{number:02d}"] = bars.set_index("timestamp")
    frames["S07"].loc["2016-03-15":, PRICES] /= 2
    frames["S21"].loc["2016-05-16":, PRICES] -= 0.80
    frames["S13"] = frames["S13"].loc[:"2016-08-15"]
    frames["S42"] = frames["S42"].loc["2015-11-02":]
    return pd.concat(frames, names=["symbol"])


class Momentum:
    def __init__(self, lookback=126, top=10):
        self.lookback, self.top = lookback, top

    def on_market_event(self, event, data):
        if not event.starts_month:
            return None
        # Adjusted, or the split would read as a loss of half.
        closes = data.panel(self.lookback, adjusted=True)
        winners = (closes.iloc[-1] / closes.iloc[0]).dropna().nlargest(self.top)
        return [TargetEvent(event.timestamp, dict.fromkeys(winners.index, 1 / self.top))]


if __name__ == "__main__":
    result = Engine(
        invented_market(),
        Momentum(),
        initial_cash=1_000_000,
        fees=BpsCommission(1),
        slippage=SquareRootSlippage(impact_bps=100, fixed_bps=2),
        volume_cap=0.05,
        actions=ACTIONS,
        limits=RiskLimits(max_position_weight=0.15, max_gross_exposure=1, max_drawdown=0.3),
        warmup=126,
    ).run()
    print(result, result.adjustments.to_string(index=False), sep="\n\n")
    trades = result.trades
    first = trades["timestamp"][trades["symbol"] == "S42"].min()
    print(f"\nS42 listed on 2015-11-02, and was first bought on {first:%Y-%m-%d}.")
