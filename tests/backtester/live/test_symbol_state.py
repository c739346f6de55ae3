"""Matching what the account shows to the orders that were sent."""

from decimal import Decimal

import pytest

from backtester import OpenOrder
from backtester.live.account import Standing
from backtester.live.symbol_state import SymbolState
from guard_helpers import reading, sent


def progress(state):
    return [(each.unseen, each.filled) for each in state.sent]


@pytest.mark.parametrize(("side", "sign"), [("buy", 1), ("sell", -1)])
def test_fills_and_open_orders_are_matched_to_the_oldest_order_first(side, sign):
    def after(state, filled, still_open):
        orders = [OpenOrder("AAA", side, still_open)] if still_open else []
        return state.reconciled(reading(orders, positions={"AAA": 50 + sign * filled}), "AAA", 0)

    other = sent("sell" if side == "buy" else "buy", key="c")
    state = SymbolState(Decimal(50), sent=(sent(side), sent(side, key="b"), other))
    assert progress(after(state, 13, 0)) == [(0, 10), (7, 3), (10, 0)]
    assert progress(state := after(state, 0, 10)) == [(0, 0), (10, 0), (10, 0)]
    assert progress(state := after(state, 4, 6)) == [(0, 4), (10, 0), (10, 0)]
    assert progress(state := after(state, 13, 2)) == [(0, 10), (5, 3), (10, 0)]
    assert progress(after(state, 20, 0)) == [(0, 10), (0, 10), (10, 0)]


@pytest.mark.parametrize(("shown", "awaits", "until"), [(94, True, 60), (95, False, 7)])
def test_an_order_that_awaits_approval_has_come_once_95_percent_of_it_shows(shown, awaits, until):
    state = SymbolState(sent=(sent(quantity=100, awaits_approval=True),))
    (after,) = state.reconciled(reading(positions={"AAA": shown}), "AAA", 7).sent
    assert (after.awaits_approval, after.until) == (awaits, until)


def test_a_fill_is_not_taken_for_an_approval_while_another_order_explains_it():
    state = SymbolState(sent=(sent(awaits_approval=True), sent(key="b")))
    after = state.reconciled(reading(positions={"AAA": 10}), "AAA", 0)
    assert progress(after) == [(10, 0), (0, 10)]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("held", "closing"), [(46, 6), (30, 0), (55, 10)])
def test_while_orders_cannot_be_listed_fills_use_up_what_was_being_closed(sign, held, closing):
    state = SymbolState(Decimal(sign * 50), closing=Decimal(10))
    shown = state.shown_in(reading(TimeoutError(), positions={"AAA": sign * held}), "AAA")
    assert (shown.position, shown.closing) == (sign * held, closing)


def test_a_position_that_cannot_be_read_stays_as_it_was():
    state = SymbolState(Decimal(50))
    assert state.shown_in(reading(positions={"AAA": "some"}), "AAA") == state


@pytest.mark.parametrize(
    ("standing", "accepted", "counts_as"),
    [
        (Standing.FIRM, True, Standing.FIRM),
        (Standing.FIRM, False, Standing.IN_DOUBT),
        (Standing.RESTING, False, Standing.RESTING),
    ],
)
def test_an_order_is_in_doubt_until_it_is_accepted(standing, accepted, counts_as):
    assert sent(standing=standing, accepted=accepted).part(Decimal(1)).standing is counts_as
