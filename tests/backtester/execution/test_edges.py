"""Rare turns of matching, carry and clearing, each on a few bars. The account has 10,000."""

from decimal import Decimal as D
from types import SimpleNamespace

import pandas as pd
import pytest

from backtester import (
    CancelEvent,
    FixedBpsSlippage,
    Future,
    Margin,
    Perpetual,
    RiskLimits,
    Shorting,
    UsageError,
)
from helpers import buy, day, engine, equities, fills, market, sell, states, target

SHORTING = Shorting(0, 2)


def run(plan, prices, **options):
    bars = market(**prices) if isinstance(prices, dict) else market(AAA=prices)
    return engine(bars, plan, on_reject="record", **options).run()


@pytest.mark.parametrize(
    ("limit", "weight"),
    [
        ({"max_position_weight": 0.4}, -0.5),
        ({"max_position_value": 4000}, 0.5),
        ({"max_order_value": 4000}, 0.5),
    ],
    ids=str,
)
def test_a_target_past_a_limit_is_denied_as_it_is_placed(limit, weight):
    plan, prices = {0: [target(AAA=weight, BBB=0.1)]}, {"AAA": [100] * 2, "BBB": [100] * 2}
    result = run(plan, prices, limits=RiskLimits(**limit), shorting=SHORTING)
    ((when, rule, reason),) = result.breaches
    assert (when, rule) == (day(0), *limit)
    assert f"Denied by {rule}: this order and those pending come to 5,000 in AAA" in reason


@pytest.mark.parametrize(
    ("limits", "orders", "shorting"),
    [
        ({"max_gross_exposure": 0.5}, [buy(50), buy(1, "BBB")], None),
        ({"max_gross_exposure": 1}, [buy(60), buy(41, "BBB")], None),
        ({"allowed_symbols": ["AAA"]}, [buy(1), buy(1, "BBB")], None),
        ({"allowed_symbols": ["AAA"]}, [sell(1), sell(1, "BBB")], SHORTING),
        (  # only the full check lets the second through
            {"max_orders_per_day": 2, "max_position_value": 1000},
            [buy(10), buy(10, limit=50), buy(1, "BBB")],
            None,
        ),
    ],
)
def test_an_order_past_a_limit_is_denied_as_it_is_placed(limits, orders, shorting):
    prices = {"AAA": [100] * 2, "BBB": [100] * 2}
    result = run({0: orders}, prices, limits=RiskLimits(**limits), shorting=shorting)
    assert [breach[:2] for breach in result.breaches] == [(day(0), next(iter(limits)))]
    assert states(result)[-1] == "denied"


@pytest.mark.parametrize("limit", [{"max_position_value": 1000}, {"max_gross_exposure": 0.1}])
def test_slippage_counts_toward_a_limit_at_the_fill(limit):
    options = {"limits": RiskLimits(**limit), "slippage": FixedBpsSlippage(1)}
    assert [b[:2] for b in run({0: [buy(10)]}, [100] * 2, **options).breaches] == [(day(1), *limit)]


def test_an_exit_that_would_open_a_position_after_a_trip_is_cancelled():
    plan = {0: [buy(50)], 2: [sell(50, limit=120), sell(50)]}
    options = {"limits": RiskLimits(max_drawdown=0.05), "shorting": SHORTING}
    result = run(plan, [100, 100, 80, (80, 125, 80, 80)], **options)
    assert states(result) == ["filled", "cancelled", "filled"]


def test_a_drawdown_is_measured_from_a_peak_that_follows_the_warm_up():
    prices = [100] * 7 + [120, 110, 110, 110, 110, 110, 107]
    result = run({3: [buy(100)]}, prices, limits=RiskLimits(max_drawdown=0.1), warmup=3)
    assert "10,700 from 12,000" in result.breaches[0].reason


def test_an_account_with_half_a_dollar_is_not_ruined():
    assert not run({}, [100] * 2, cash="0.5", limits=RiskLimits(max_drawdown=0.1)).ruined


def test_a_target_that_a_gap_takes_past_a_limit_stays_denied():
    # At 20, equity is 9,200, and 15% of it is 59 more shares, or 1,180.
    plan = {0: [buy(10)], 1: [target(AAA=0.15, BBB=0.05)]}
    prices = {"AAA": [100, 100, 20], "BBB": [100] * 3}
    result = run(plan, prices, limits=RiskLimits(max_order_value=1000))
    assert (states(result), len(fills(result))) == (["filled", "denied"], 1)


def test_the_fills_of_one_bar_add_up_toward_the_largest_order():
    result = run({0: [buy(5), buy(5)]}, [100, 101], limits=RiskLimits(max_order_value=1000))
    assert states(result) == ["filled", "denied"]


def test_a_limit_order_values_the_position_at_its_own_price():
    plan = {0: [buy(10), buy(10, limit=50)]}
    assert run(plan, [100] * 2, limits=RiskLimits(max_position_value=1000)).breaches == ()


@pytest.mark.parametrize(("shares", "state"), [(100, "filled"), (101, "rejected")])
def test_the_proceeds_of_a_short_sale_buy_nothing(shares, state):
    plan = {0: [sell(50), buy(shares, "BBB")]}
    result = run(plan, {"AAA": [100] * 2, "BBB": [90, 100]}, shorting=SHORTING)
    assert states(result) == ["filled", state]


def test_part_of_a_share_is_no_collateral():
    # 9,950 is left after the half share, and the gap takes the second order to 9,950.50.
    plan = {0: [buy("0.5"), buy(100, "BBB")]}
    prices = {"AAA": [100] * 2, "BBB": [90, 99.505]}
    assert states(run(plan, prices, shorting=SHORTING, fractional=True)) == ["filled", "rejected"]


def test_a_cover_needs_no_cash_beyond_the_collateral():
    # After the cover, the cash is 4,700, and 5,200 is still owed.
    plan = {0: [sell(50), buy(90, "BBB")], 1: [buy(10)]}
    result = run(plan, {"AAA": [100, 100, 130], "BBB": [100] * 3}, shorting=SHORTING)
    assert (states(result), result.portfolio.cash) == (["filled"] * 3, 4700)


def test_a_short_seller_with_cash_in_hand_can_be_ruined():
    assert run({0: [sell(100)]}, [100, 100, 200, 100], shorting=SHORTING).ruined


def test_the_price_first_rises_against_a_short_position():
    plan = {0: [sell(10)], 1: [buy(1, limit=99), sell(1, limit=105)]}
    result = run(plan, [100, 100, (100, 110, 90, 100)], shorting=SHORTING)
    assert [fill[2:] for fill in fills(result)[1:]] == [(-1, 105), (1, 99)]


def test_with_no_position_a_breakout_comes_before_a_dip():
    result = run({0: [buy(1, limit=99), buy(1, stop=105)]}, [100, (100, 110, 90, 100)])
    assert [fill[3] for fill in fills(result)] == [105, 99]


def test_orders_share_a_bars_volume_in_an_account_that_may_sell_short():
    bars, options = market(volume=100, AAA=[100] * 2), {"volume_cap": 0.1, "shorting": SHORTING}
    result = engine(bars, {0: [buy(6), buy(6)]}, **options).run()
    assert [fill[2] for fill in fills(result)] == [6, 4]


def test_nobody_misses_a_weight_that_is_only_rounding():
    assert states(run({0: [target(AAA=1e-6)]}, [100] * 2, fractional=False)) == ["filled"]


def test_an_order_for_the_close_waits_for_its_symbols_next_bar():
    result = run({0: [buy(1, at_close=True)]}, {"AAA": [100, None, (101, 102)], "BBB": [1] * 3})
    assert fills(result) == [(2, "AAA", 1, 102)]


def test_a_trimmed_order_may_lose_a_single_share():
    assert fills(run({0: [buy(101, trim=True)]}, [100] * 2)) == [(1, "AAA", 100, 100)]


def test_a_target_says_whether_it_traded():
    plan = {0: [target(AAA=0.5)], 1: [target(AAA=0.5)]}
    result = run(plan, [100] * 3)
    assert list(result.orders["reason"]) == [
        "rebalanced at the open",
        "no affordable trade gets closer",
    ]


@pytest.mark.parametrize(
    ("order", "state"),
    [
        (buy(20), "partly_filled"),
        (target(AAA=0.2), "partly_filled"),
        (target(AAA=0.001, BBB=0.5), "open"),
    ],
)
def test_an_order_is_partly_filled_only_once_some_of_it_has_traded(order, state):
    def look(event, data):
        seen.extend(each.state for each in data.account.open_orders)
        return order(event.timestamp) if event.timestamp == day(0) else None

    bars, seen = market(volume=100, AAA=[100] * 2, BBB=[100]), []
    engine(bars, SimpleNamespace(on_market_event=look), volume_cap=0.1, fractional=False).run()
    assert seen == [state]


def test_an_exit_that_fills_in_part_leaves_the_other_for_the_rest():
    # A bar lets 10 shares trade. Each exit sells 10 of the 20, and the first 10 are left alone.
    bars = market(volume=100, AAA=[100, 100, 100, 100, 110, 90, 90])
    plan = {0: [buy(10), buy(20, stop_loss=95, take_profit=105)]}
    result = engine(bars, plan, volume_cap=0.1).run()
    assert [fill[2:] for fill in fills(result)] == [*[(10, 100)] * 3, (-10, 110), (-10, 90)]


def test_shares_bought_after_an_exit_was_cancelled_get_an_exit_of_their_own():
    plan = {0: [buy(20, stop_loss=95)], 1: [lambda now: CancelEvent(now, 2)]}
    result = engine(market(volume=100, AAA=[100, 100, 100, 90]), plan, volume_cap=0.1).run()
    assert [fill[2:] for fill in fills(result)] == [(10, 100), (10, 100), (-10, 90)]


def test_a_trailing_exit_starts_from_its_entry():
    result = run({0: [buy(1, trailing_stop=5)]}, [100, (100, 100, 90, 90)])
    assert fills(result)[1] == (1, "AAA", -1, 95)


class FeeOf:
    def __init__(self, fee):
        self.fee = fee

    def commission(self, side, quantity, price, volume):
        return self.fee(price)


def test_a_fee_of_ones_own_must_be_exact_and_not_negative_for_a_contract_too():
    assert run({0: [buy(1)]}, [100] * 2, fees=FeeOf(lambda _: "0.25")).portfolio.cash == D(
        "9899.75"
    )
    with pytest.raises(UsageError, match="It charged -1"):
        run({0: [buy(1)]}, [100] * 2, fees=FeeOf(lambda _: D(-1)))
    rebate = FeeOf(lambda value: D(-1 if value > 100 else 0))
    with pytest.raises(UsageError, match="It charged -1"):
        run({0: [buy(1)]}, [100] * 2, fees=rebate, instruments={"AAA": Future(10, 50)})


def test_a_price_under_one_slips_like_any_other():
    result = run({0: [buy(1)]}, [0.5] * 2, slippage=FixedBpsSlippage(100))
    assert fills(result) == [(1, "AAA", 1, D("0.505"))]


def test_a_loan_is_charged_once_for_each_bar_that_is_skipped():
    # 10,000 is borrowed at 3.65% a year, which is 1 a day, and a little more as it compounds.
    options = {"margin": Margin(3, 0.0365)}
    result = engine(market(AAA=[100] * 42), lambda df: df["close"] * 0 + 2, **options).run()
    assert len(equities(result)) == 42
    assert float(result.portfolio.borrow_paid) == pytest.approx(10_000 * (1.0001**40 - 1))


def test_the_proceeds_of_many_short_sales_do_not_pay_down_a_loan():
    # 15,000 is bought and 5,000 sold short, so 5,000 is borrowed: 0.50 a day at 3.65% a year.
    plan = {0: [buy(150), *(sell(10, symbol) for symbol in "BCDEF")]}
    prices = dict.fromkeys(["AAA", *"BCDEF"], [100] * 3)
    result = run(plan, prices, margin=Margin(3, 0.0365), shorting=Shorting(0, 3))
    assert result.portfolio.borrow_paid == D("0.5")


def test_a_trade_in_shares_logs_the_cash_that_a_future_has_not_used():
    plan, prices = {0: [buy(1), buy(1, "BBB")]}, {"AAA": [100] * 2, "BBB": [100] * 2}
    log = run(plan, prices, instruments={"AAA": Future(10, 50)}).portfolio.trade_log
    assert [trade.cash_after for trade in log] == [10_000, 9_900]


def test_a_margin_call_comes_on_the_first_bar_that_needs_it_and_closes_what_can_trade():
    # At 60, equity is 6,000, and 4,000 is needed. At 20, it is 2,000, and 3,000 is needed.
    prices = {"AAA": [100] * 20 + [60, (60, 60, 20, 60)], "BBB": [100] * 21 + [None]}
    result = run({0: [buy(100), buy(100, "BBB")]}, prices, margin=Margin(2, 0))
    assert fills(result)[2:] == [(21, "AAA", -100, 20)]


def test_a_roll_after_the_last_bar_changes_nothing():
    future = Future(10, 50, rolls={day(5): 3})
    assert equities(run({0: [buy(1)]}, [100] * 3, instruments={"AAA": future})) == [10_000] * 3


@pytest.mark.parametrize(("closes_only", "paid"), [(False, [-10, -20]), (True, [-20])])
def test_a_purchase_at_the_close_pays_none_of_that_days_funding(closes_only, paid):
    bars = market(AAA=[100] * 3)
    rates = {day(n) + pd.Timedelta(hours=8): n / 100 for n in range(3)}
    bars = bars[["date", "symbol", "close"]] if closes_only else bars
    result = engine(bars, {0: [buy(10)]}, instruments={"AAA": Perpetual(rates)}).run()
    assert [each.cash for each in result.portfolio.adjustments] == paid


def test_a_position_that_lasts_only_part_of_a_bar_pays_its_funding():
    instruments = {"AAA": Perpetual({day(1) + pd.Timedelta(hours=8): 0.01})}
    plan = {0: [buy(10, limit=95, stop_loss=92)]}
    result = run(plan, [100, (100, 100, 90, 90)], instruments=instruments)
    assert [each.cash for each in result.portfolio.adjustments] == [-10]


def test_a_trailing_exit_of_a_purchase_at_the_close_starts_from_that_close():
    result = run({0: [buy(1, trailing_stop=5, at_close=True)]}, [100, 100, 90])
    assert fills(result)[1] == (2, "AAA", -1, 90)


@pytest.mark.parametrize("bars", [3, 4, 5])
def test_a_short_position_pays_for_each_bar_however_few_are_skipped(bars):
    # 5,000 is short from the second bar at 7.3% a year, which is 1 a day.
    data, shorting = market(AAA=[100] * bars), Shorting(730, 1)
    result = engine(data, lambda df: df["close"] * 0 - 0.5, shorting=shorting).run()
    assert equities(result) == [10_000, *range(10_000, 10_001 - bars, -1)]
