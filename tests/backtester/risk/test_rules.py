from decimal import Decimal as D

import pandas as pd
import pytest

from backtester import CancelEvent, FlatCommission, RiskLimitError, RiskLimits, Shorting, UsageError
from backtester.risk.rules import RiskState
from helpers import COSTS, Script, buy, day, engine, fills, market, sell, states, target

FLAT = market(AAA=[100] * 4, BBB=[100] * 4)


def limited(data, plan, options=None, **limits):
    options = {"on_reject": "record", "shorting": Shorting(0, 2), **(options or {})}
    return engine(data, plan, limits=RiskLimits(**limits), **options).run()


SIZE_LIMITS = [
    {"max_position_value": 3000},
    {"max_position_weight": 0.3},
    {"max_order_value": 3000},
    {"max_gross_exposure": 0.3},
]


@pytest.mark.parametrize("limit", SIZE_LIMITS)
@pytest.mark.parametrize("order", [buy, sell])
def test_a_limit_may_be_reached_but_not_passed(limit, order):
    assert states(limited(FLAT, {0: [order(30)]}, **limit)) == ["filled"]
    with pytest.raises(RiskLimitError, match=r"3,100.*at most 3,000") as raised:
        limited(FLAT, {0: [order(31)]}, {"on_reject": "raise"}, **limit)
    assert (raised.value.rule, raised.value.value, raised.value.limit) == (*limit, 3100, 3000)


@pytest.mark.parametrize("limit", SIZE_LIMITS)
@pytest.mark.parametrize("first", [buy(20), buy(20, limit=100), target(AAA=0.2)])
def test_splitting_an_order_does_not_get_round_a_limit(limit, first):
    assert states(limited(FLAT, {0: [first, buy(11), buy(10)]}, **limit)) == [
        "filled",
        "denied",
        "filled",
    ]


@pytest.mark.parametrize("limit", SIZE_LIMITS)
def test_limits_are_checked_again_at_the_fill(limit):
    result = limited(market(AAA=[100, 101]), {0: [buy(15), buy(15)]}, **limit)
    assert states(result) == ["filled", "denied"]
    assert [(breach.timestamp, breach.rule) for breach in result.breaches] == [(day(1), *limit)]


def test_gross_exposure_adds_longs_and_shorts():
    result = limited(FLAT, {0: [buy(30), sell(21, "BBB")]}, max_gross_exposure=0.5)
    assert states(result) == ["filled", "denied"]


def test_only_a_sale_that_is_sure_to_fill_makes_room():
    def rotate(sale):
        return states(
            limited(FLAT, {0: [buy(50)], 1: [sale, buy(50, "BBB")]}, max_gross_exposure=0.5)
        )

    assert rotate(sell(50)) == ["filled"] * 3
    assert rotate(sell(50, limit=200))[2] == "denied"


def test_a_target_at_the_limit_passes_with_its_costs_and_one_past_it_is_denied_whole():
    limits = {"max_position_weight": 0.5, "max_gross_exposure": 1}
    options = {**COSTS, "fractional": True}
    plan = {0: [target(AAA=0.5, BBB=0.5), target(AAA=0.1, BBB=0.6)]}
    assert states(limited(FLAT, plan, options, **limits)) == ["filled", "denied"]


def test_drift_past_a_limit_blocks_increases_but_is_no_breach():
    data = market(AAA=[100, 100, 200, 200, 200], BBB=[100] * 5)
    drifted = limited(data, {0: [buy(30)], 2: [sell(1), buy(1, "BBB")]}, max_position_value=3000)
    assert (states(drifted), drifted.breaches) == (["filled"] * 3, ())
    assert (
        states(limited(data, {0: [buy(30)], 2: [buy(1)]}, max_position_value=3000))[1] == "denied"
    )


def test_orders_are_counted_by_the_day_but_an_exit_is_never_trapped():
    times = ["2024-01-01 10:00", "2024-01-01 11:00", "2024-01-02 10:00", "2024-01-02 11:00"]
    data = market(AAA=[100] * 4).assign(date=pd.to_datetime(times))

    class Busy:
        def on_market_event(self, event, data):
            return [order(event.timestamp) for order in next(plan)]

    plan = iter([[buy(1), buy(1)], [buy(1), sell(2)], [buy(1)], []])
    result = limited(data, Busy(), max_orders_per_day=2)
    assert states(result) == ["filled", "filled", "denied", "filled", "filled"]


def test_a_target_counts_one_order_for_each_symbol():
    assert states(limited(FLAT, {0: [target(AAA=0.5, BBB=0.5)]}, max_orders_per_day=1)) == [
        "denied"
    ]


def test_only_allowed_symbols_trade():
    plan = {0: [buy(1), buy(1, "BBB"), target(BBB=0.1)]}
    assert states(limited(FLAT, plan, allowed_symbols=["AAA"])) == ["filled", "denied", "denied"]


def test_a_recorded_denial_is_shown_to_the_strategy():
    class Watcher(Script):
        def on_market_event(self, event, data):
            shown.extend((event.timestamp, o.state, o.reason) for o in data.account.ended_orders)
            return super().on_market_event(event, data)

    shown = []
    limited(FLAT, Watcher({0: [buy(2)]}), max_order_value=100)
    [(when, state, reason)] = shown
    assert (when, state) == (day(1), "denied")
    assert "max_order_value" in reason


@pytest.mark.parametrize(
    ("limit", "closes", "tripped_on"),
    [
        ({"max_daily_loss": 0.05}, [96, 92, 88], None),
        ({"max_daily_loss": 0.05}, [95, 100, 94], 4),
        ({"max_drawdown": 0.1}, [96, 92, 88], 4),
        ({"max_drawdown": 0.1}, [120, 108, 110], None),
        ({"max_drawdown": 0.1}, [120, 107, 130], 3),
    ],
)
def test_a_loss_limit_trips_the_kill_switch(limit, closes, tripped_on):
    result = limited(market(AAA=[100, 100, *closes]), {0: [buy(100)]}, **limit)
    trips = [(breach.timestamp, breach.rule) for breach in result.breaches]
    assert trips == ([(day(tripped_on), *limit)] if tripped_on else [])


CRASH = market(AAA=[100, 100, (100, 70), (60, 200), 200, 200], BBB=[100, 100, 100, 10, 10, 10])


def test_a_trip_cancels_open_orders_and_then_only_what_reduces_risk_passes():
    plan = {
        0: [buy(50, stop_loss=1), buy(1, "BBB", limit=50)],
        2: [buy(1), sell(10), sell(41), target(AAA=0.01, BBB=0.1)],
        4: [buy(1)],  # equity has recovered, but the switch stays on
    }
    result = limited(CRASH, plan, max_drawdown=0.1)
    assert states(result) == [
        *("filled", "cancelled", "unfilled"),  # the stop-loss stays
        *("denied", "filled", "denied", "denied", "denied"),
    ]
    assert "equity fell to 8,500 from 10,000" in result.notes[0]


def test_a_gap_trips_the_switch_before_waiting_orders_fill():
    result = limited(
        market(AAA=[100, 100, (70, 100)]), {0: [buy(50)], 1: [buy(1)]}, max_daily_loss=0.1
    )
    assert states(result) == ["filled", "cancelled"]


@pytest.mark.parametrize("own", [[], [sell(50)], [CancelEvent], [target(AAA=0.1)]])
def test_liquidation_closes_everything_at_the_next_open_whatever_the_strategy_does(own):
    options = {"on_reject": "raise", "shorting": None, "fees": FlatCommission(1)}
    result = limited(CRASH, {0: [buy(50)], 2: own}, options, max_drawdown=0.1, liquidate=True)
    assert result.portfolio.positions == {}
    assert {(bar, price) for bar, _, _, price in fills(result)[1:]} == {(3, 60)}


def test_the_switch_can_be_set_from_the_start_or_by_hand():
    assert states(limited(FLAT, {0: [buy(1)]}, kill_switch=True)) == ["denied"]
    run = engine(FLAT, {0: [buy(1)], 1: [buy(1)]})
    run.step()
    run.kill("the feed looks wrong")
    with pytest.raises(RiskLimitError, match="the feed looks wrong"):
        run.run()
    assert fills(run) == []


def test_the_baseline_is_not_limited():
    assert limited(FLAT, {}, max_order_value=1).baseline.portfolio.cash == D(0)


@pytest.mark.parametrize(
    "limit", [{"max_drawdown": 20}, {"max_order_value": -1}, {"max_gross_exposure": float("inf")}]
)
def test_a_limit_that_cannot_be_meant_is_refused(limit):
    with pytest.raises(UsageError, match=next(iter(limit))):
        RiskLimits(**limit)


def test_resting_orders_in_other_symbols_count_at_their_own_prices():
    data = market(AAA=[100, (100, 150)], BBB=[100, (100, 150)])
    stops = {0: [buy(18, stop=150), buy(18, "BBB", stop=150)]}  # 2 x 2,700
    assert states(limited(data, stops, max_gross_exposure=0.5)) == ["filled", "denied"]
    bids = {0: [buy(27, limit=90), buy(27, "BBB", limit=90)]}  # 2 x 2,430
    assert limited(data, bids, max_gross_exposure=0.5).breaches == ()


def test_a_rotation_waits_for_a_halted_sale_rather_than_pass_the_gross_limit():
    data = market(AAA=[100, 100, None, 100], BBB=[100] * 4)
    result = limited(data, {0: [target(AAA=0.5)], 1: [target(BBB=0.5)]}, max_gross_exposure=0.5)
    assert [fill[:3] for fill in fills(result)[1:]] == [(3, "AAA", -50), (3, "BBB", 50)]


LONG_ONLY = {"shorting": None, "on_reject": "raise"}


def test_without_shorting_no_sale_is_ever_denied():
    plan = {0: [buy(10), sell(10, stop=90), sell(10, limit=110)]}
    result = limited(FLAT, plan, LONG_ONLY, max_orders_per_day=1, max_order_value=1500)
    assert states(result) == ["filled", "unfilled", "unfilled"]


def test_a_stop_left_over_after_a_trip_is_cancelled_not_an_error():
    data = market(AAA=[100, 100, 75, (75, 60)])
    plan = {0: [buy(50)], 1: [sell(50, stop=70)], 2: [target()]}
    assert states(limited(data, plan, LONG_ONLY, max_drawdown=0.1))[1] == "cancelled"


def test_a_pending_liquidation_leaves_a_stop_working():
    plan = {0: [buy(100)], 1: [sell(100, stop=95)]}
    data = market(AAA=[100, 100, (90, 60), 60])
    assert limited(data, plan, max_daily_loss=0.05, liquidate=True).portfolio.equity == 9000


def test_after_a_trip_a_signal_can_still_exit_but_not_enter():
    data = market(AAA=[100, 100, 80, 80, 80, 80]).drop(columns="symbol")
    result = limited(data, lambda df: [1, 1, 1, 0, 1, 1], LONG_ONLY, max_drawdown=0.1)
    assert [fill[::2] for fill in fills(result)] == [(1, 100), (4, -100)]


@pytest.mark.parametrize(
    ("enter", "leave"), [(buy, lambda n: sell(n, limit=200)), (sell, lambda n: buy(n, stop=200))]
)
@pytest.mark.parametrize("symbol", ["AAA", "BBB"])
def test_a_pending_order_that_only_closes_does_not_set_the_positions_price(enter, leave, symbol):
    def last_state(closing):
        plan = {0: [enter(20)], 1: [leave(closing)], 2: [enter(25, symbol)]}
        return states(limited(FLAT, plan, max_gross_exposure=0.45))[-1]

    # (20 + 25) x 100 is just the limit. One share more turns the position round, at 200.
    assert (last_state(20), last_state(21)) == ("filled", "denied")


@pytest.mark.parametrize("limits", [(110, 200), (200, 110)])
def test_two_exits_that_together_turn_a_position_round_are_priced_at_the_higher(limits):
    plan = {0: [buy(20)], 1: [sell(20, limit=limit) for limit in limits]}
    # Both would leave 20 short at 200.
    assert states(limited(FLAT, plan, max_position_value=3999))[-1] == "denied"
    assert states(limited(FLAT, plan, max_position_value=4000))[-1] == "unfilled"


def test_a_lower_equity_leaves_the_peak_alone():
    assert RiskState(D(9), D(9), D(9)).marked(D(5)).peak_equity == 9
