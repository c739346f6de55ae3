"""The same strategies on this engine and on its peers.

Each function loads the bars, and returns the work to be timed, which gives the final equity.
"""

import numpy as np
import pandas as pd

from backtester import (
    BpsCommission,
    Engine,
    FixedBpsSlippage,
    MarketData,
    OrderEvent,
    Side,
    TargetEvent,
)
from workloads import SYMBOL

CASH, FEE_BPS = 1_000_000, 5
SHARES, FAST, SLOW = 100, 10, 50
LOOKBACK, EVERY, TOP, INVESTED = 126, 21, 50, 0.95


def is_rising(closes):
    return closes[-FAST:].mean() > closes.mean()


def momentum_trades(now, then, equity, held):
    """Shares to trade by column, sales first, to hold the strongest. `held` is brought up to it."""
    strongest = np.argsort(-now / then, kind="stable")[:TOP]
    trades = -held
    trades[strongest] += (INVESTED * equity / TOP // now[strongest]).astype(int)
    held += trades
    return sorted(((at, int(trades[at])) for at in trades.nonzero()[0]), key=lambda t: t[1] > 0)


class Idle:
    def on_market_event(self, event, data):
        return None


class Flipper:
    long = False

    def flip(self, event):
        self.long = not self.long
        return [OrderEvent(event.timestamp, SYMBOL, Side.BUY if self.long else Side.SELL, SHARES)]


class EveryBar(Flipper):
    def on_market_event(self, event, data):
        # backtesting.py does not call a strategy on the first bar.
        return None if event.previous is None else self.flip(event)


class EverySymbol:
    """Buys a share of every symbol on one bar, and sells them all on the next."""

    def on_market_event(self, event, data):
        side = Side.SELL if data.account.positions else Side.BUY
        return [OrderEvent(event.timestamp, symbol, side, 1) for symbol in event.symbols]


class EqualWeights:
    """Holds every symbol, and trades back to equal weights each month."""

    def on_market_event(self, event, data):
        if event.starts_month:
            weights = dict.fromkeys(event.symbols, INVESTED / len(event.symbols))
            return TargetEvent(event.timestamp, weights)
        return None


class MeanCross(Flipper):
    def on_market_event(self, event, data):
        if data.count(SYMBOL) >= SLOW and is_rising(data.array(SYMBOL, SLOW)) != self.long:
            return self.flip(event)
        return None


class MeanCrossOnFrames(Flipper):
    def on_market_event(self, event, data):
        if data.count(SYMBOL) < SLOW:
            return None
        closes = data.history(SYMBOL, SLOW)["close"].to_numpy()
        return self.flip(event) if is_rising(closes) != self.long else None


class Momentum:
    """It keeps its own closes, as it must on the peer."""

    def __init__(self):
        self.bar, self.closes, self.held = -1, {}, None

    def trades(self, symbols, closes, equity):
        self.bar += 1
        if self.bar % EVERY:
            return []
        now = self.closes[self.bar] = np.array(closes())
        if self.bar < LOOKBACK:
            self.held = np.zeros(len(symbols), int)
            return []
        trades = momentum_trades(now, self.closes.pop(self.bar - LOOKBACK), equity(), self.held)
        return [(symbols[at], shares) for at, shares in trades]

    def on_market_event(self, event, data):
        trades = self.trades(
            event.symbols, lambda: data.panel(1).to_numpy()[0], lambda: float(data.account.equity)
        )
        return [
            OrderEvent(event.timestamp, symbol, Side.BUY if shares > 0 else Side.SELL, abs(shares))
            for symbol, shares in trades
        ]


def probation(bars, strategy, *, baseline=False, cash=CASH, **options):
    data = bars if isinstance(bars, MarketData) else MarketData(bars)
    costs = {"fees": BpsCommission(FEE_BPS), "slippage": FixedBpsSlippage(0)}

    def work():
        result = Engine(data, strategy(), initial_cash=cash, **costs, **options).run()
        _ = result.metrics, baseline and result.baseline.metrics
        return float(result.portfolio.equity)

    return work


def pandas_alone(bars, *, builds):
    """What `MeanCrossOnFrames` costs with no engine at all, on frames that are ready or built."""
    table = MarketData(bars).bars(SYMBOL)
    frames = [table.iloc[stop - SLOW : stop].copy() for stop in range(SLOW, len(table) + 1)]
    parts = [(frame.to_numpy(), frame.index, frame.columns) for frame in frames]

    def work():
        for frame in (pd.DataFrame(*each, copy=False) for each in parts) if builds else frames:
            is_rising(frame["close"].to_numpy())

    return work


def backtesting_py(bars, strategy, *, on_frames=False):
    from backtesting import Backtest, Strategy

    class Peer(Strategy):
        long = False

        def init(self):
            pass

        def idle(self):
            pass

        def flip(self):
            self.long = not self.long
            if self.long:
                self.buy(size=SHARES)
            else:
                self.position.close()

        def cross(self):
            closes = np.asarray(self.data.Close)[-SLOW:]
            if len(closes) == SLOW and is_rising(closes) != self.long:
                self.flip()

        def cross_on_frames(self):
            closes = self.data.df["Close"].to_numpy()[-SLOW:]
            if len(closes) == SLOW and is_rising(closes) != self.long:
                self.flip()

        next = cross_on_frames if on_frames else {Idle: idle, EveryBar: flip}.get(strategy, cross)

    table = bars.drop(columns="symbol").set_index("date").rename(columns=str.capitalize)
    test = Backtest(table, Peer, cash=CASH, commission=FEE_BPS / 10_000)
    return lambda: float(test.run()["Equity Final [$]"])


def ml4t(bars, strategy):
    import polars as pl
    from ml4t import backtest
    from ml4t.backtest.config import CommissionType, SlippageType

    symbols, rule = sorted(bars["symbol"].unique()), strategy()

    class Peer(backtest.Strategy):
        def on_data(self, timestamp, data, context, broker):
            def closes():
                return [data[symbol]["close"] for symbol in symbols]

            for trade in rule.trades(symbols, closes, broker.get_account_value):
                broker.submit_order(*trade)

    feed = backtest.DataFeed(prices_df=pl.from_pandas(bars.rename(columns={"date": "timestamp"})))
    config = backtest.BacktestConfig(
        initial_cash=CASH,
        commission_type=CommissionType.PERCENTAGE,
        commission_rate=FEE_BPS / 10_000,
        slippage_type=SlippageType.NONE,
        slippage_rate=0.0,
    )
    engine = backtest.Engine(feed, Peer(), config)
    return lambda: float(engine.run().equity_curve[-1][1])
