"""What is cancelled and closed after a trip."""

import pytest

from backtester import OpenOrder
from backtester.live.trip import to_cancel, to_close
from guard_helpers import reading


@pytest.mark.parametrize(
    ("liquidate", "cancelled"),
    [
        (False, ["too many", "entry", "odd entry", "odd sale of nothing"]),
        (True, ["stop", "entry", "late", "odd exit", "odd entry", "odd sale of nothing", "leg"]),
    ],
)
def test_exits_stay_unless_they_would_hold_up_a_liquidation(liquidate, cancelled):
    orders = [
        OpenOrder("AAA", "sell", 6, stop=90, id="stop"),
        *[OpenOrder("AAA", "sell", 5, stop=80, id="too many")] * (not liquidate),
        OpenOrder("AAA", "buy", 1, id="entry"),
        OpenOrder("AAA", "sell", 1, id="market exit"),
        OpenOrder("BBB", "buy", 1, id="late", standing="in_doubt"),
        OpenOrder("CCC", "sell", 5, id="in a holding of unknown size"),
        OpenOrder("DDD", "sell", 5, id="attached", parent="entry"),
        OpenOrder("AAA", "sell", "all", id="odd exit"),
        OpenOrder("AAA", "buy", "all", id="odd entry"),
        OpenOrder("DDD", "sell", "all", id="odd sale of nothing"),
        OpenOrder("DDD", "buy", "all", id="leg", parent="entry"),
    ]
    account = reading(orders, positions={"AAA": 10, "BBB": -1, "CCC": "some"})
    assert [order.id for order in to_cancel(account, liquidate)] == cancelled


def test_covers_come_first_and_only_market_orders_count_as_closing():
    orders = [
        *(OpenOrder("AAA", "sell", 0.25), OpenOrder("AAA", "sell", 0.5, limit=120)),
        *(OpenOrder("BBB", "buy", 2), OpenOrder("BBB", "sell", 1), OpenOrder("CCC", "sell", 3)),
    ]
    closing = to_close(reading(orders, positions={"AAA": 0.75, "BBB": -5, "CCC": 3}))
    assert [(o.side, o.quantity, o.symbol) for o in closing] == [
        ("buy", 3, "BBB"),
        ("sell", 0.5, "AAA"),
    ]
