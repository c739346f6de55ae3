"""Small markets and scripted strategies that many tests share."""

from pathlib import Path

import pandas as pd
from hypothesis import Phase, settings

from backtester import (
    BpsCommission,
    Engine,
    FixedBpsSlippage,
    FlatCommission,
    OrderEvent,
    TargetEvent,
)

FIXTURES = Path(__file__).parent / "fixtures"
TWO_SYMBOLS = FIXTURES / "two_symbols_30d.csv"
ROOT = Path(__file__).parents[1]
FREE = {"fees": FlatCommission(0), "slippage": FixedBpsSlippage(0)}
COSTS = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
# Shrinking a failure can take minutes. Add Phase.shrink when there is one to study.
seeded = settings(
    derandomize=True, max_examples=120, deadline=None, database=None, phases=[Phase.generate]
)


def day(number):
    """Bar 0 is Monday 1 January 2024, and bars follow on consecutive calendar days."""
    return pd.Timestamp("2024-01-01") + pd.Timedelta(days=number)


def market(volume=1_000_000, **prices):
    """A bar is a price, (open, close), (open, high, low, close), or None where it is missing."""
    rows = []
    for symbol, bars in prices.items():
        for number, bar in enumerate(bars):
            if bar is not None:
                bar = bar if isinstance(bar, tuple) else (bar, bar)
                ohlc = bar if len(bar) == 4 else (bar[0], max(bar), min(bar), bar[1])
                rows.append((day(number), symbol, *ohlc, volume))
    columns = ["date", "symbol", "open", "high", "low", "close", "volume"]
    return pd.DataFrame(rows, columns=columns)


def buy(quantity, symbol="AAA", **terms):
    return lambda now: OrderEvent(now, symbol, "buy", quantity, **terms)


def sell(quantity, symbol="AAA", **terms):
    return lambda now: OrderEvent(now, symbol, "sell", quantity, **terms)


def target(**weights):
    return lambda now: TargetEvent(now, weights)


class Script:
    """Places the orders listed under each bar's number."""

    def __init__(self, plan):
        self.plan = plan

    def on_market_event(self, event, data):
        orders = self.plan.get((event.timestamp - day(0)).days, [])
        return [order(event.timestamp) for order in orders]


class Call:
    """Calls `function(event, data)` on every bar and keeps what it returns."""

    def __init__(self, function):
        self.function, self.seen = function, []

    def on_market_event(self, event, data):
        self.seen.append(self.function(event, data))


def states(result):
    return list(result.orders["state"])


def engine(data, strategy, cash=10_000, **options):
    """No costs unless they are given. A dict is taken as a Script."""
    strategy = Script(strategy) if isinstance(strategy, dict) else strategy
    return Engine(data, strategy, initial_cash=cash, **{**FREE, **options})


def observed(data, function, **options):
    strategy = Call(function)
    engine(data, strategy, **options).run()
    return strategy.seen


def fills(run):
    """(bar number, symbol, signed quantity, price) of each fill."""
    return [
        ((f.timestamp - day(0)).days, f.symbol, f.side.signed(f.quantity), f.fill_price)
        for f, _, _ in run.portfolio.trade_log
    ]


def equities(run):
    return [point.equity for point in run.portfolio.equity_curve]
