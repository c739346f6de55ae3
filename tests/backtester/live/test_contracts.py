"""The guard and `next_orders` with margin and contracts. Equity is 10,000, and prices are 100."""

import pytest

from backtester import (
    BuyAndHold,
    Future,
    LiveAccount,
    Margin,
    OpenOrder,
    Perpetual,
    UsageError,
    next_orders,
)
from guard_helpers import Broker, decision
from helpers import buy, day, market, sell

FUTURE = {"instruments": {"AAA": Future(multiplier=100, initial_margin=4000)}}


@pytest.fixture
def broker(tmp_path):
    return Broker(tmp_path / "state")


def test_limits_count_a_contract_at_its_value_and_it_may_be_sold_short(broker):
    guard = broker.guard(FUTURE, max_gross_exposure=1.5)
    assert decision(guard, sell(1)) == "sent"
    assert decision(guard, sell(1)) == "max_gross_exposure"
    assert decision(guard, buy(51, "BBB")) == "max_gross_exposure"
    assert decision(guard, sell(1, "BBB")) == "shorting"


def test_an_order_is_denied_if_all_that_is_held_or_open_could_need_more_than_the_equity(broker):
    broker.fields |= {"positions": {"AAA": 1}, "open_orders": [OpenOrder("AAA", "buy", 1, 90)]}
    guard = broker.guard(FUTURE)
    assert decision(guard, buy(21, "BBB")) == "margin"
    assert decision(guard, buy(20, "BBB")) == "sent"
    assert decision(guard, buy(1)) == "margin"
    assert decision(guard, sell(1)) == "sent"


def test_a_margin_account_may_reach_its_leverage_and_no_more(broker):
    guard = broker.guard({"margin": Margin(3, 0)})
    assert decision(guard, buy(300)) == "sent"
    assert decision(guard, buy(1, "BBB")) == "margin"


@pytest.mark.parametrize("price", [0, -30])
def test_a_future_near_or_below_zero_counts_for_its_margin(broker, price):
    broker.fields["prices"] = {"AAA": price, "BBB": price}
    guard = broker.guard(FUTURE, max_position_value=5_000)
    assert decision(guard, buy(1, limit=-35)) == "sent"
    assert decision(guard, buy(1)) == "max_position_value"
    assert decision(guard, buy(1, "BBB")) == "account"
    with pytest.raises(UsageError, match="above zero"):
        guard.place(buy(1, "BBB", limit=-35)(day(1)))


@pytest.mark.parametrize(
    ("options", "held", "expected"),
    [
        (FUTURE, {}, "buy 2 AAA"),
        (FUTURE, {"AAA": -1}, "buy 3 AAA"),
        ({"margin": Margin(2, 0)}, {"AAA": 150}, "buy 50 AAA"),
        ({"instruments": {"AAA": Perpetual({day(1): 0}, leverage=2)}}, {}, "buy 200 AAA"),
    ],
)
def test_next_orders_sizes_a_weight_past_equity(options, held, expected):
    account = LiveAccount(-5_000, 10_000, held, [], {"AAA": 100}, as_of=day(0))
    (order,) = next_orders(BuyAndHold({"AAA": 2}), market(AAA=[100]), account, **options)
    assert str(order) == expected


def test_margin_counts_a_holding_once_and_needs_no_price_for_one_that_was_sold(broker):
    guard, broker.fields["positions"] = (
        broker.guard({"margin": Margin(2, 0)}),
        {"AAA": 150, "CCC": 1},
    )
    assert decision(guard, sell(1, "CCC")) == "sent"
    broker.fields["positions"] = {"AAA": 150}
    assert [decision(guard, buy(51)), decision(guard, buy(50))] == ["margin", "sent"]


def test_an_account_that_is_short_of_margin_may_reduce_with_exits_attached(broker):
    broker.fields["positions"] = {"AAA": 5}
    assert decision(broker.guard(FUTURE), sell(1, stop_loss=105)) == "sent"
