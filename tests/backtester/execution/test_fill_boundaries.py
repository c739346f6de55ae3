"""The fill rules at their edges. Bars are (open, high, low, close)."""

from decimal import Decimal as D

import pandas as pd
import pytest

from backtester import (
    CostModelError,
    FixedBpsSlippage,
    FlatCommission,
    InsufficientCashError,
    MarketData,
    RiskLimitError,
    RiskLimits,
    Shorting,
)
from backtester.accounting.buying_power import require_funded
from backtester.accounting.portfolio import Portfolio
from backtester.events import FillEvent, Side
from backtester.execution import AShares
from backtester.execution.fills import Bar, touch
from backtester.markets.costs import Costs
from helpers import buy, day, engine, fills, market, sell, states, target


def run(data, plan, **options):
    return engine(data, plan, **{"on_reject": "record", **options}).run()


def prices(result):
    return [price for *_, price in fills(result)]


def test_a_stop_met_at_the_open_leaves_the_whole_bar_to_its_limit():
    assert touch(Side.BUY, D(103), D(105), Bar(*map(D, (105, 106, 99, 104)))) == (103, True)


def test_a_stop_stays_triggered_for_the_rest_of_a_partial_fill():
    data = market(AAA=[100, (100, 106), 100], volume=100)
    assert prices(run(data, {0: [buy(20, stop=105)]}, volume_cap=0.1)) == [105, 100]


def test_a_stop_loss_takes_its_take_profit_with_it_though_other_shares_remain():
    plan = {0: [buy(10), buy(10, stop_loss=95, take_profit=105)]}
    result = run(market(AAA=[100, 100, 90, 110]), plan)
    assert prices(result) == [100, 100, 90]
    assert states(result) == ["filled", "filled", "filled", "cancelled"]


def test_a_resting_order_does_not_fill_on_the_bar_before_a_halt():
    data = market(AAA=[(100, 100, 90, 100), None, 100], BBB=[100] * 3)
    assert fills(run(data, {0: [buy(1, limit=95)]})) == []


def test_the_price_moves_against_a_single_share_first_though_the_other_way_is_nearer():
    plan = {0: [buy(1)], 1: [buy(1, stop=102), sell(1, stop=95)]}
    assert prices(run(market(AAA=[100, 100, (100, 103, 94, 100)]), plan)) == [100, 95, 102]


@pytest.mark.parametrize(
    ("before", "options", "expected"),
    [
        ([], {}, [95]),
        ([buy(1)], {}, [100, 95, 105]),
        ([], {"shorting": Shorting(0, 1)}, [95, 105]),
    ],
)
def test_only_a_sale_that_needs_a_limits_shares_is_denied_the_high(before, options, expected):
    plan = {0: before, 1: [buy(1, limit=95), sell(1, limit=105)]}
    assert prices(run(market(AAA=[100, 100, (100, 106, 94, 94)]), plan, **options)) == expected


def test_a_purchase_at_the_open_does_not_hide_the_high_from_a_sale_of_too_many():
    result = run(market(AAA=[100, (100, 106, 100, 100)]), {0: [buy(1), sell(2, limit=105)]})
    assert states(result) == ["filled", "rejected"]


def test_an_entry_by_a_stop_at_its_own_limit_has_the_high_still_ahead():
    plan = {0: [buy(1, stop=102, limit=102, take_profit=105)]}
    assert prices(run(market(AAA=[100, (100, 106, 100, 103)]), plan)) == [102, 105]


def test_the_rest_of_a_partial_fill_may_be_under_the_markets_minimum():
    options = {"rules": AShares(boards={"AAA": "STAR"}), "volume_cap": 0.1}
    result = run(market(2_500, AAA=[10] * 3), {0: [buy(300)]}, **options)
    assert [fill[::2] for fill in fills(result)] == [(1, 250), (2, 50)]


def test_a_target_that_waits_for_one_symbol_does_not_trade_the_others_again():
    data = market(AAA=[100, 100, 200, 200, 200], BBB=[100, None, None, None, 100])
    result = run(data, {0: [target(AAA=0.5, BBB=0.2)]})
    assert fills(result) == [(1, "AAA", 50, 100), (4, "BBB", 30, 100)]  # a fifth of 15,000


ROTATION = {0: [target(AAA=1)], 1: [target(BBB=1)]}


def test_a_rotation_is_completed_though_its_two_symbols_halt_in_turn():
    result = run(market(AAA=[100, 100, None, 100, 100], BBB=[100, 100, 100, None, 50]), ROTATION)
    assert fills(result)[1:] == [(3, "AAA", -100, 100), (4, "BBB", 200, 50)]
    assert states(result) == ["filled", "filled"]


def test_a_rotation_ends_when_the_symbol_that_awaits_its_cash_is_delisted():
    data = market(AAA=[100, 100, None, *[100] * 5], BBB=[100] * 3)
    result = run(data, ROTATION, delist_after=2)
    assert fills(result)[1:] == [(3, "AAA", -100, 100)]
    assert states(result) == ["filled", "filled"]


@pytest.mark.parametrize(
    ("weight", "reason"), [(0.5, "rebalanced at the open"), (0.001, "nothing traded")]
)
def test_a_target_says_whether_it_traded_on_any_of_its_bars(weight, reason):
    data = market(AAA=[100] * 3, BBB=[100, None, 100])
    result = run(data, {0: [target(AAA=weight, BBB=0.001)]})
    assert result.orders["reason"].item().startswith(reason)


def test_each_fill_names_its_order():
    result = run(market(AAA=[100, (100, 90)]), {0: [buy(1, limit=95), buy(1)]})
    assert [trade.fill.order_id for trade in result.portfolio.trade_log] == [2, 1]


def test_every_earlier_fill_of_the_bar_is_valued_at_its_own_price():
    bars = [100, (100, 40)]
    plan = {0: [buy(10, symbol, limit=50) for symbol in ("AAA", "BBB", "CCC")]}
    limits = RiskLimits(max_gross_exposure=0.15)  # 3 x 500 of 10,000
    assert prices(run(market(AAA=bars, BBB=bars, CCC=bars), plan, limits=limits)) == [50] * 3


def test_equity_at_a_fill_is_at_the_fills_price_not_the_open():
    plan, data = {0: [buy(10)], 1: [buy(10, limit=50)]}, market(AAA=[100, 100, (100, 40)])
    limits = RiskLimits(max_position_weight=0.105)  # 997.50 of 9,500, and 20 x 50 is more
    assert states(run(data, plan, limits=limits)) == ["filled", "denied"]


def test_an_order_split_in_three_does_not_get_round_a_limit_at_the_fill():
    result = run(
        market(AAA=[100, 101]), {0: [buy(10)] * 3}, limits=RiskLimits(max_order_value=3000)
    )
    assert states(result) == ["filled", "filled", "denied"]


def test_a_single_share_sold_short_is_held_to_the_gross_limit():
    with pytest.raises(RiskLimitError) as raised:
        engine(market(AAA=[100, 100]), {0: [sell(1)]}, cash=99, shorting=Shorting(0, 1)).run()
    assert (raised.value.rule, raised.value.value, raised.value.limit) == ("gross_limit", 100, 99)


@pytest.mark.parametrize(("cash", "fee"), [(5, 15), (-5, 10)])
def test_a_sale_may_cost_all_the_cash_or_nothing_but_not_a_cent_more(cash, fee):
    def require_a_sale_for_ten(fee):
        portfolio = Portfolio(D(cash + 10), MarketData(market(AAA=[10])), 0)
        portfolio.apply_fill((day(0), "AAA", Side.BUY, D(1), D(10), D(0), D(0), 1))
        sale = FillEvent(day(1), "AAA", Side.SELL, D(1), D(10), fee, D(0))
        require_funded("the sale", [sale], portfolio, lambda _: D(10), None)

    require_a_sale_for_ten(D(fee))
    with pytest.raises(InsufficientCashError, match="'the sale' needs"):
        require_a_sale_for_ten(fee + D("0.01"))


def test_an_order_that_cannot_be_paid_for_is_named():
    with pytest.raises(InsufficientCashError, match="buy 101 AAA"):
        engine(market(AAA=[100, 100]), {0: [buy(101)]}).run()


class Fixed:
    """A fee or slippage model with one answer, which remembers what it was asked."""

    def __init__(self, answer):
        self.answer = answer

    def fill_price(self, *asked):
        self.asked = asked
        return self.answer

    commission = fill_price


def test_a_fee_model_is_given_the_side_the_price_paid_and_the_volume():
    fees = Fixed(0)
    Costs(fees, FixedBpsSlippage(100)).quote(Side.SELL, D(3), D(100), D(500))
    assert fees.asked == (Side.SELL, 3, 99, 500)


@pytest.mark.parametrize(
    ("costs", "words"),
    [
        (Costs(FlatCommission(0), Fixed(0)), "It filled at 0"),
        (Costs(FlatCommission(0), Fixed(None)), "The price must be"),
        (Costs(Fixed(0.5), FixedBpsSlippage(0)), "The fee must be exact"),
    ],
)
def test_a_cost_model_that_gives_an_impossible_answer_is_the_one_blamed(costs, words):
    with pytest.raises(CostModelError, match=f"^Fixed cannot price .*{words}"):
        costs.quote(Side.SELL, D(1), D(100), None)


def test_a_day_order_has_expired_by_the_close_of_its_daily_bar():
    result = run(market(AAA=[100] * 2), {0: [buy(1, limit=90, time_in_force="day")]})
    assert states(result) == ["expired"]


def test_an_expired_entrys_stop_loss_still_goes_after_a_sale_by_hand():
    times = [day(0) + pd.Timedelta(hours=hours) for hours in (10, 11, 34)]
    data = market(AAA=[100, 100, 90], volume=100).assign(date=times)
    plan = iter([[buy(20, stop_loss=95, time_in_force="day")], [sell(10)], []])

    class ByBar:
        def on_market_event(self, event, data):
            return [order(event.timestamp) for order in next(plan)]

    assert states(run(data, ByBar(), volume_cap=0.1)) == ["expired", "cancelled", "filled"]


def test_a_target_may_use_the_leverage_that_shorting_allows():
    plan = {0: [target(AAA=1, BBB=-1)]}
    result = run(market(AAA=[100] * 2, BBB=[100] * 2), plan, shorting=Shorting(0, 2))
    assert result.portfolio.positions == {"AAA": 100, "BBB": -100}
