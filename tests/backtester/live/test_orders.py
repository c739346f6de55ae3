import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from backtester import (
    BuyAndHold,
    CancelEvent,
    InsufficientPositionError,
    LiveAccount,
    LiveGuard,
    MarketData,
    OpenOrder,
    OrderError,
    OrderEvent,
    RiskLimits,
    Shorting,
    Signal,
    Split,
    TargetEvent,
    UsageError,
    next_orders,
)
from helpers import COSTS, Script, buy, day, engine, fills, market, target

FLAT = market(AAA=[100] * 4, BBB=[50] * 4)
SHORTING = Shorting(borrow_bps=0, gross_limit=1)


def account(cash=10_000, open_orders=(), **positions):
    prices = {"AAA": 100, "BBB": 50, "OWN": 10}
    equity = cash + sum(size * prices[symbol] for symbol, size in positions.items())
    return LiveAccount(cash, equity, positions, open_orders, prices, as_of=day(3))


def ordered(*args, **options):
    return [str(order) for order in next_orders(*args, **options)]


def momentum(df, lookback=1, short=False):
    closes = df.pivot(index="date", columns="symbol", values="close")
    return np.sign(closes.diff(lookback)).clip(lower=-1 if short else 0) * 0.45


class Alternating:
    """Its orders depend on its own count of bars, and on the account."""

    def __init__(self, every=2):
        self.every, self.bars = every, 0

    def on_market_event(self, event, data):
        self.bars += 1
        if self.bars % self.every:
            return None
        if held := data.account.positions.get("AAA"):
            return OrderEvent(event.timestamp, "AAA", "sell", held)
        return OrderEvent(event.timestamp, "AAA", "buy", self.bars)


class Rotation:
    def prepare(self, df):
        self.closes = df.pivot(index="date", columns="symbol", values="close")

    def on_market_event(self, event, data):
        best = self.closes.pct_change().fillna(0).loc[event.timestamp].idxmax()
        return TargetEvent(event.timestamp, {best: 1})


CASES = {
    "signal": (lambda: momentum, momentum, {}, {}),
    "params and rebalance": (
        lambda: Signal(momentum, {"lookback": 3}, rebalance=4),
        momentum,
        {"params": {"lookback": 3}, "rebalance": 4},
        {"fractional": False, "warmup": 1},
    ),
    "short signal": (
        lambda: Signal(momentum, {"short": True}),
        Signal(momentum, {"short": True}),
        {},
        {"shorting": SHORTING},
    ),
    "class": (lambda: Alternating(3), Alternating, {"params": {"every": 3}}, {}),
    "instance": (Alternating, Alternating(), {}, {}),
    "prepared targets": (Rotation, Rotation, {}, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_orders_are_those_that_the_engine_fills_at_the_next_open(case):
    build, strategy, own, options = CASES[case]
    walks = (100 + np.random.default_rng(1).normal(0, 2, (2, 14)).cumsum(axis=1)).round(2).tolist()
    # Each bar opens at the last close, so the engine sizes at the prices known a bar before.
    aaa, bbb = (list(zip([100, *walk], walk, strict=False)) for walk in walks)
    bars = market(AAA=aaa, BBB=bbb)
    run = engine(bars, build(), **COSTS, **options)
    run.run()
    assert len(fills(run)) >= 4
    for point in run.portfolio.equity_curve[:-1]:
        live = LiveAccount(point.cash, point.equity, point.positions, [], {}, point.timestamp)
        known = bars[bars["date"] <= point.timestamp]
        orders = next_orders(strategy, known, live, initial_cash=10_000, **COSTS, **own, **options)
        tomorrow = (point.timestamp - day(0)).days + 1
        expected = {(symbol, size) for bar, symbol, size, _ in fills(run) if bar == tomorrow}
        assert {(o.symbol, o.side.signed(o.quantity)) for o in orders} == expected


def test_the_last_bar_sees_the_live_account_and_the_instance_is_untouched():
    strategy = Alternating()
    assert ordered(strategy, FLAT, account(AAA=7)) == ["sell 7 AAA"]
    assert ordered(strategy, FLAT, account()) == ["buy 4 AAA"]
    assert strategy.bars == 0


@pytest.mark.parametrize(
    ("held", "weights", "expected"),
    [
        ({"cash": 0, "BBB": 200}, {"AAA": 1}, ["sell 200 BBB", "buy 100 AAA"]),
        ({"cash": 20_000, "BBB": -200}, {"AAA": -1}, ["buy 200 BBB", "sell 100 AAA"]),
    ],
    ids=["sale first", "cover first"],
)
def test_a_switch_at_full_exposure_passes_the_guard_once(tmp_path, held, weights, expected):
    limits, live = RiskLimits(max_gross_exposure=1), account(**held)
    options = {"account": lambda: live, "state": tmp_path / "guard.db", "clock": lambda: day(3)}
    guard = LiveGuard(str, limits, shorting=SHORTING, **options)
    arguments = Script({3: [target(**weights)]}), FLAT, guard.observe
    assert [guard.place(o) for o in next_orders(*arguments, shorting=SHORTING)] == expected
    assert next_orders(*arguments, shorting=SHORTING) == []


def test_an_account_out_of_step_catches_up_with_the_last_target():
    assert ordered(BuyAndHold("AAA"), FLAT, account()) == ["buy 100 AAA"]
    assert ordered(BuyAndHold("AAA"), FLAT, account(AAA=3)) == []
    left_yesterday = Script({0: [target(AAA=1)], 2: [target()]})
    assert ordered(left_yesterday, FLAT, account(AAA=3)) == ["sell 3 AAA"]


def test_a_target_spends_neither_other_holdings_nor_buying_power():
    everything = Script({3: [target(AAA=1)]})
    assert ordered(everything, FLAT, account(6000, OWN=400)) == ["buy 60 AAA"]
    assert ordered(everything, FLAT, replace(account(), cash=40_000)) == ["buy 100 AAA"]


def test_a_remembered_id_cancels_the_brokers_order():
    strategy = Script({0: [buy(5, limit=90)], 3: [lambda now: CancelEvent(now, 1)]})
    resting = [OpenOrder("AAA", "buy", 5, limit=80, id="x"), OpenOrder("AAA", "buy", 5, 90, id="y")]
    assert ordered(strategy, FLAT, account(open_orders=resting)) == ["cancel order y"]
    with pytest.raises(UsageError, match="no id"):
        next_orders(strategy, FLAT, account(open_orders=[OpenOrder("AAA", "buy", 5, 90)]))


def test_a_trip_withdraws_entries_and_liquidates_if_the_limits_say_so():
    resting = [OpenOrder("BBB", "buy", 5, 40, id="in"), OpenOrder("AAA", "sell", 7, 120, id="out")]
    live = replace(account(open_orders=resting, AAA=7), kill_switch="it fell")
    assert ordered(BuyAndHold("BBB"), FLAT, live) == ["cancel order in"]
    closing = ordered(BuyAndHold("BBB"), FLAT, live, limits=RiskLimits(liquidate=True))
    assert closing == ["cancel order in", "cancel order out", "sell 7 AAA"]


def test_a_loss_in_the_replayed_past_does_not_stop_today():
    crashed = market(AAA=[100, 100, 50, 100])
    strategy = Script({0: [target(AAA=1)], 3: [target(AAA=0.5)]})
    limits = RiskLimits(max_drawdown=0.1, liquidate=True)
    assert ordered(strategy, crashed, account(), limits=limits) == ["buy 50 AAA"]


def test_what_the_engine_would_reject_is_an_error():
    with pytest.raises(InsufficientPositionError):
        next_orders(Script({3: [target(AAA=-1)]}), FLAT, account())
    with pytest.raises(UsageError, match="An instance has its own"):
        next_orders(Alternating(), FLAT, account(), params={"every": 3})
    with pytest.raises(UsageError, match="cannot be copied"):
        next_orders(Alternating(threading.Lock()), FLAT, account())


def test_tables_and_actions_reach_the_strategy():
    class Reader:
        def on_market_event(self, event, data):
            if event.timestamp == day(3):
                first = data.array("AAA", 4, adjusted=True)[0]
                size = int(data.table("news")["size"].iloc[-1])
                yield OrderEvent(event.timestamp, "AAA", "buy", size, limit=first)

    news = pd.DataFrame({"published": [day(1), day(9)], "size": [5, 6]})
    options = {"tables": {"news": (news, "published")}, "actions": [Split(day(2), "AAA", 2, 1)]}
    bars = market(AAA=[200, 200, 100, 100])
    assert ordered(Reader, bars, account(), **options) == ["buy 5 AAA, limit 100.0"]


def test_bars_without_a_symbol_are_not_taken_for_a_holding_of_their_own():
    bars = pd.DataFrame(100.0, [day(1), day(2)], ["open", "high", "low", "close", "volume"])
    with pytest.raises(UsageError, match="symbol='AAA'"):
        next_orders(lambda df: df["close"] * 0 + 0.5, bars, account(AAA=50))


def half(df):
    return df["close"] * 0 + 0.5


def stamped(times, **options):
    return MarketData(market(AAA=[100] * len(times)).assign(date=times), **options)


WEEKDAYS = stamped(pd.bdate_range(end="2024-03-08", periods=20))  # to a Friday
EVERY_DAY = stamped(pd.date_range(end="2024-03-08", periods=20))
HOURS = pd.date_range(end="2024-03-08 12:00", periods=400, freq="h", tz="UTC")


@pytest.mark.parametrize(
    ("bars", "now", "options", "refusal"),
    [
        (WEEKDAYS, "2024-03-08 15:41-05:00", {}, "forming"),
        (WEEKDAYS, "2024-03-08 16:00-05:00", {}, None),
        (WEEKDAYS, "2024-03-08 15:35+09:00", {}, "forming.*closes_at="),
        (WEEKDAYS, "2024-03-08 15:35+09:00", {"closes_at": "15:30 Asia/Tokyo"}, None),
        (WEEKDAYS, "2024-03-08 15:35+09:00", {"closes_at": "half past three"}, "closes_at is"),
        (WEEKDAYS, "2024-03-12 09:29-04:00", {}, None),  # after a long weekend
        (WEEKDAYS, "2024-04-08 09:29-04:00", {}, "stale"),
        (WEEKDAYS, "2024-03-18 09:29-04:00", {"max_bar_age": "10D"}, None),
        (WEEKDAYS, None, {}, "stale"),  # by the machine's clock
        (WEEKDAYS, "2024-03-05 16:00-05:00", {}, "future"),
        (EVERY_DAY, "2024-03-08 23:00Z", {}, "forming"),
        (EVERY_DAY, "2024-03-09 00:00:05Z", {}, None),
        (EVERY_DAY, "2024-03-12 00:00Z", {}, "stale"),
        (stamped(HOURS, stamps="open"), "2024-03-08 12:40Z", {}, "forming"),
        (stamped(HOURS, stamps="open"), "2024-03-08 13:00Z", {}, None),
        (stamped(HOURS, stamps="open"), "2024-03-08 16:00Z", {}, "stale"),
        (stamped(HOURS, stamps="close"), "2024-03-08 12:00Z", {}, None),
        (stamped(HOURS, stamps="close"), "2024-03-08 11:00Z", {}, "future"),
        (stamped(HOURS), "2024-03-08 12:00Z", {}, 'forming.*stamps="close"'),
        (stamped(HOURS.tz_localize(None)), "2024-03-08 13:00Z", {}, "timezone="),
    ],
)
def test_only_a_bar_that_has_just_closed_is_acted_on(bars, now, options, refusal):
    live = replace(account(), as_of=now)
    if refusal is None:
        assert ordered(half, bars, live, **options) == ["buy 50.00000000 AAA"]
    else:
        with pytest.raises(UsageError, match=refusal):
            next_orders(half, bars, live, **options)


def test_stale_bars_do_not_hold_up_a_liquidation():
    live = replace(account(AAA=7), as_of=day(400), kill_switch="it fell")
    assert ordered(half, FLAT, live, limits=RiskLimits(liquidate=True)) == ["sell 7.00000000 AAA"]


@pytest.mark.parametrize("east", ["AAA", "BBB"])
def test_every_symbols_last_bar_must_have_closed(east):
    frame = market(AAA=[100] * 5, BBB=[50] * 5)
    offsets = np.where(frame["symbol"] == east, " 00:00+09:00", " 00:00-05:00")
    bars = MarketData(frame.assign(date=frame["date"].astype(str) + offsets))
    with pytest.raises(UsageError, match="forming"):
        next_orders(half, bars, replace(account(), as_of="2024-01-05 10:30-05:00"))
    assert next_orders(half, bars, replace(account(), as_of="2024-01-05 16:00-05:00"))


def test_strange_orders_and_unpriced_holdings_do_not_hold_up_a_liquidation(tmp_path):
    orders = [
        {"id": "trail", "symbol": "AAA", "side": "sell", "qty": 7, "type": "trailing_stop"},
        {"id": "odd", "symbol": "BBB", "side": "buy", "notional": 50},
        {"id": "coin", "symbol": "BTC/USD", "side": "buy", "notional": 50},
    ]
    live = replace(account(open_orders=orders), positions={"AAA": 7, "OPTION": 1}, prices={})
    limits = RiskLimits(kill_switch=True, liquidate=True)
    guard = LiveGuard(str, limits, account=lambda: live, state=tmp_path / "g", clock=lambda: day(3))
    closing = next_orders(BuyAndHold("AAA"), FLAT, guard.observe(), limits=limits)
    assert [*map(guard.place, closing)] == ["cancel order odd", "cancel order trail", "sell 7 AAA"]


def test_an_unreadable_order_stops_only_a_strategy_that_trades_its_symbol():
    def orders(symbol):
        live = account(open_orders=[{"symbol": symbol, "side": "buy", "notional": 50}], AAA=7)
        return ordered(Script({3: [target()]}), FLAT, live)

    assert orders("BTC/USD") == ["sell 7 AAA"]
    with pytest.raises(UsageError, match="lacks quantity"):
        orders("BBB")


def today(*decisions, live=None, **options):
    return ordered(Script({3: decisions}), FLAT, live or account(), **options)


def cancel(**which):
    return lambda now: CancelEvent(now, **which)


@pytest.mark.parametrize(
    ("decisions", "expected"),
    [
        ([target(BBB=1), buy(5), target(AAA=0.2)], ["buy 5 AAA", "buy 15 AAA"]),
        ([target(AAA=0.2), buy(5, "BBB")], ["buy 20 AAA", "buy 5 BBB"]),
        ([buy(5, limit=90), target(AAA=0.2)], ["buy 5 AAA, limit 90", "buy 20 AAA"]),
        ([buy(5), buy(5, "BBB"), cancel(symbol="AAA")], ["buy 5 BBB"]),
        ([buy(5), target(BBB=1), cancel()], []),
        ([buy(5), cancel(order_id=7)], ["buy 5 AAA"]),
    ],
)
def test_the_last_bars_decisions_act_on_one_another_as_in_the_engine(decisions, expected):
    assert today(*decisions) == expected


def test_of_two_new_positions_the_short_one_comes_first():
    assert today(target(AAA=0.5, BBB=-0.5), shorting=SHORTING) == ["sell 100 BBB", "buy 50 AAA"]


def test_a_target_is_sized_at_the_live_price():
    live = replace(account(), prices={"AAA": 125})
    assert today(target(AAA=0.5), live=live) == ["buy 40 AAA"]
    with pytest.raises(UsageError, match="price of AAA"):
        today(target(AAA=0.5), live=replace(live, prices={"AAA": "?"}))


class Showing:
    """It raises what it saw, since `next_orders` runs only a copy of it."""

    cash = ()

    def on_market_event(self, event, data):
        self.cash = [*self.cash, data.account.cash]
        if event.timestamp == day(3):
            orders = data.account.open_orders
            raise KeyboardInterrupt(
                self.cash, [(o.id, o.state, o.quantity, o.filled) for o in orders]
            )
        return buy(1, limit=90)(event.timestamp) if event.timestamp == day(0) else None


@pytest.mark.parametrize("cash", [0, 700])
def test_only_the_last_bar_sees_the_brokers_cash_and_orders(cash):
    resting = [OpenOrder("AAA", "buy", 5, 90, stop=95), OpenOrder("AAA", "buy", 5, 90, filled=2)]
    live = account(cash, resting, AAA=1)
    with pytest.raises(KeyboardInterrupt) as caught:
        next_orders(Showing, FLAT, live, initial_cash=1000)
    # The order at 90 is the strategy's own first one. The other is new to it.
    assert caught.value.args == (
        [1000, 1000, 1000, cash],
        [(2, "open", 5, 0), (1, "partly_filled", 5, 2)],
    )


def test_a_signal_keeps_its_own_parameters_and_schedule_unless_others_are_given():
    def share(df, parts, of):
        return df["close"] * 0 + parts / of

    signal = Signal(share, {"parts": 1, "of": 10}, rebalance=3)  # which is due on the fourth bar
    given = signal, market(AAA=[100] * 4), account(9700, AAA=3)
    assert ordered(*given, params={"of": 20}, fractional=False) == ["buy 2 AAA"]
    assert ordered(*given, rebalance=2) == []


def test_a_class_runs_even_if_its_parameters_cannot_be_copied():
    class Locked(Alternating):
        def __init__(self, lock):
            super().__init__()

    assert ordered(Locked, FLAT, account(), params={"lock": threading.Lock()}) == ["buy 4 AAA"]


def test_no_order_comes_of_an_unreadable_account_or_a_ruined_replay():
    with pytest.raises(UsageError, match="cash must be a number"):
        today(buy(1), live=replace(account(), cash="?"))
    with pytest.raises(UsageError, match="ruined its simulated account"):
        next_orders(
            BuyAndHold({"AAA": -1}), market(AAA=[100, 100, 300, 100]), account(), shorting=SHORTING
        )


def test_an_order_in_a_symbol_with_no_bars_is_an_error():
    with pytest.raises(OrderError, match="ZZZ"):
        today(buy(1, "ZZZ"))


def test_sizing_gives_the_cost_models_the_last_bars_volume():
    class ByVolume:
        def commission(self, side, quantity, price, volume):
            return volume / 1000

    assert today(target(AAA=1), fees=ByVolume()) == ["buy 90 AAA"]  # after a fee of 1,000
