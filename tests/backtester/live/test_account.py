"""What the guard makes of each field of a broker's account."""

from collections import UserDict
from decimal import Decimal

import pytest

from backtester import OpenOrder, UsageError
from backtester.live.account import AccountReading, Standing, Working, intent_of
from guard_helpers import reading
from helpers import day, sell

ROW = {"symbol": "AAA", "side": "sell", "qty": 10, "id": "a"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"type": "market", "price": 99}, {}),  # an estimate, and no limit
        ({"type": "MKT", "price": 99}, {}),
        ({"price": 99}, {"limit": 99}),
        ({"type": "limit", "limit_price": "99", "stop_price": 0}, {"limit": 99}),
        ({"type": "trailing_stop"}, {"standing": "resting"}),
        ({"type": "trailing_stop", "stop_price": 95}, {"stop": 95}),
        ({"side": "sell_short"}, {"standing": "resting"}),
        ({"side": "buy_to_cover"}, {"side": "buy"}),
        ({"standing": "unheard of"}, {"standing": "in_doubt"}),
        ({"filled_qty": 9, "oco": 7, "parent": "b"}, {"filled": 9, "oco": "7", "parent": "b"}),
        ({"id": ["a"]}, {"id": ["a"]}),  # which cannot be a cache's key
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", [dict, UserDict])
def test_an_open_order_is_read_as_its_broker_means_it(kind, fields, expected):
    usual = {"symbol": "AAA", "side": "sell", "quantity": 10, "id": "a"}
    assert reading([kind(ROW | fields)]).public().open_orders == [OpenOrder(**usual | expected)]


def test_an_order_that_has_filled_is_not_open():
    found = reading([ROW | {"filled": 10}])
    assert (found.working, found.faults) == ([], [])


def test_only_a_future_may_have_a_limit_below_zero():
    orders = [ROW | {"limit": -5}]
    assert reading(orders, frozenset(["AAA"])).faults == []
    (fault,) = reading(orders).faults
    assert fault.startswith("The open order a: ")


def test_an_unreadable_exit_that_is_attached_to_an_order_is_no_fault():
    found = reading([ROW | {"qty": "all", "parent": "b"}])
    assert (len(found.strange), found.faults) == (1, [])


def test_lots_add_up_unless_one_of_them_cannot_be_read():
    lots = [("AAA", 5), ("AAA", 2), ("BBB", 5), ("BBB", "some"), ("CCC", 0)]
    found = reading(positions=[{"symbol": symbol, "qty": size} for symbol, size in lots])
    assert (found.positions, found.unsized) == ({"AAA": 7}, {"BBB"})


def test_an_account_with_no_positions_to_read_is_refused():
    with pytest.raises(UsageError, match="lacks positions"):
        AccountReading.of({"cash": 1, "equity": 1, "open_orders": [], "prices": {}})


def test_what_could_not_be_fetched_is_left_out_with_its_cause():
    found = reading(cash=TimeoutError("no answer"), prices={"AAA": 100, "BBB": TimeoutError()})
    assert (found.faults, found.public().cash) == (["no answer"], 0)
    assert found.public().prices == {"AAA": 100}


@pytest.mark.parametrize(("given", "read"), [("9900", 9900), (0.5, 0.5), (0, None), (-1, None)])
def test_a_previous_equity_counts_only_above_zero(given, read):
    assert reading(last_equity=given).previous_equity == read


def test_true_is_not_taken_for_the_one_that_was_read_before_it():
    assert reading([ROW | {"qty": 1}], positions={"AAA": 1}).faults == []
    assert len(reading([ROW | {"qty": True}], positions={"AAA": True}).faults) == 2


@pytest.mark.parametrize(
    ("terms", "given", "standing"),
    [
        ({}, Standing.FIRM, Standing.FIRM),
        ({"trail": 5}, Standing.FIRM, Standing.RESTING),
        ({"at_close": True}, Standing.FIRM, Standing.AT_CLOSE),
        ({"at_close": True}, Standing.IN_DOUBT, Standing.IN_DOUBT),
    ],
)
def test_a_trailing_stop_or_an_order_for_the_close_is_never_firm(terms, given, standing):
    assert Working.of(sell(1, **terms)(day(1)), given).standing is standing


def test_a_trailing_stop_rests_at_its_distance_from_the_market():
    intent = intent_of(sell(2, trail=5)(day(1)), Decimal(100))
    assert (intent.quantity, intent.resting) == (-2, True)
