"""A replay of orders jumps over idle bars, and still keeps the books of the run itself."""

import pytest

from backtester import Engine, OrderEvent, RiskLimits, Shorting, Side, TargetEvent
from backtester.data.synthetic import random_walk
from helpers import COSTS
from verify.curves import replay
from verify.subjects.decisions import Orders

SYMBOL = "AAA"
BARS = random_walk(300, seed=2).assign(symbol=SYMBOL)


class Seldom:
    """Goes short, rests a limit order, goes long, and orders again on the last bar."""

    bar = -1

    def on_market_event(self, event, data):
        self.bar += 1
        now, symbol = event.timestamp, SYMBOL
        if self.bar == 100:
            limit = round(0.995 * data.array(symbol, 1)[-1], 2)
            return [OrderEvent(now, symbol, Side.BUY, 5, limit=limit)]
        weights = {20: -0.9, 21: -0.8, 200: 0.9, len(BARS) - 1: 0}
        return [TargetEvent(now, {symbol: weights[self.bar]})] if self.bar in weights else None


@pytest.mark.parametrize(("drawdown", "breaches"), [(0.9, False), (0.02, True)])
def test_the_books_are_those_of_the_run_although_few_bars_are_played(
    drawdown, breaches, monkeypatch
):
    limits = RiskLimits(max_drawdown=drawdown, liquidate=True)
    terms = {"shorting": Shorting(300, 1), "risk_free": 0.03, "limits": limits, **COSTS}
    run = Engine(BARS, Seldom(), initial_cash=10_000, on_reject="record", **terms).run()
    played, on_bar = [], replay._ReplayedOrders.on_market_event
    monkeypatch.setattr(
        replay._ReplayedOrders, "on_market_event", lambda *a: played.append(a) or on_bar(*a)
    )
    again = replay.replay(Orders.of(run.order_book.instructions), run.inputs.data, run.settings)
    assert list(again.portfolio.equity_curve) == list(run.portfolio.equity_curve)
    assert again.orders.equals(run.orders)
    assert again.breaches == run.breaches
    assert bool(run.breaches) == breaches
    assert breaches or len(played) < len(BARS) / 2
