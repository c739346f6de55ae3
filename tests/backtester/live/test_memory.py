"""The guard's counters and sent orders, with no file. Times are in seconds."""

import contextlib
import json
from datetime import date
from decimal import Decimal

import pytest

from backtester import OpenOrder, RiskLimits
from backtester.live import store
from backtester.live.memory import Day, Memory
from backtester.live.send import Send, SendOutcome
from guard_helpers import reading, sent

MONDAY, TUESDAY, HOUR, NOW = date(2024, 1, 1), date(2024, 1, 2), 3600, 1_000_000
LIMITS = RiskLimits(max_daily_loss=0.05, max_drawdown=0.2)


def on_tuesday(*orders):
    """Monday began at 100, had one order and ended at 98. Tuesday has had two orders."""
    memory = Memory()
    memory.move_to(MONDAY, NOW - 10 * HOUR)
    for equity in (100, 98):
        memory.mark(LIMITS, Decimal(equity), None)
    memory.count_order(1)
    memory.move_to(TUESDAY, NOW)
    memory.count_order(2)
    for order in orders:
        memory.add(order)
    return memory


@pytest.mark.parametrize(
    ("today", "step", "expected"),
    [
        (TUESDAY, 5, (TUESDAY, 2, 98, NOW + 5)),
        (TUESDAY, -3 * HOUR, (TUESDAY, 2, 98, NOW - 3 * HOUR)),
        (MONDAY, 1 - 2 * HOUR, (TUESDAY, 2, 98, NOW)),  # a small step back changes nothing
        (MONDAY, -2 * HOUR, (MONDAY, 3, 100, NOW - 2 * HOUR)),  # it was Monday all along
        (date(2023, 1, 1), -9 * HOUR, (date(2023, 1, 1), 2, 98, NOW - 9 * HOUR)),
        (date(2024, 1, 3), 5, (date(2024, 1, 3), 0, 98, NOW + 5)),
    ],
)
def test_the_day_follows_the_clock_but_no_step_back_clears_its_counters(today, step, expected):
    memory = on_tuesday()
    memory.move_to(today, NOW + step)
    risk = memory.risk
    assert (risk.day, risk.orders_today, risk.day_start_equity, memory.time) == expected


def test_the_brokers_previous_close_starts_the_day_and_may_be_the_peak():
    memory = on_tuesday()
    memory.mark(LIMITS, Decimal(108), Decimal(110))
    memory.mark(LIMITS, Decimal(107), None)
    risk = memory.risk
    assert (risk.day_start_equity, risk.peak_equity, memory.previous_equity) == (110, 110, 110)


def test_a_reset_forgives_that_previous_close_and_no_later_one():
    memory = on_tuesday()
    memory.mark(LIMITS, Decimal(90), Decimal(98))
    memory.reset(forget_approvals=False)
    memory.rebase(LIMITS)
    memory.mark(LIMITS, Decimal(90), Decimal(98))
    assert (memory.risk.tripped, memory.unsaved.trip) == (None, None)
    memory.mark(LIMITS, Decimal(90), Decimal(97))
    assert "90 from 97" in memory.risk.tripped


@pytest.mark.parametrize(("forget", "left"), [(False, ["a", "b"]), (True, ["b"])])
def test_a_reset_forgets_only_orders_that_await_approval_and_only_if_asked(forget, left):
    memory = on_tuesday(sent(awaits_approval=True), sent(key="b"))
    memory.reset(forget)
    assert [order.key for order in memory.sent()] == left


def test_what_another_process_wrote_about_an_order_is_not_overwritten():
    stale = on_tuesday(sent(), sent(key="b"))
    stale.log("reading", positions={"AAA": 1}, equity=98)
    newer = on_tuesday(sent(unseen=Decimal(4)))
    newer.take_over(stale)
    assert [(order.key, order.unseen) for order in newer.sent()] == [("a", 4), ("b", 10)]
    assert [(e["positions"], e["equity"]) for e in newer.unsaved.entries] == [({}, 98)]


def test_a_reading_reports_only_the_positions_that_changed_and_forgets_what_is_flat():
    memory, orders = Memory(), [OpenOrder("AAA", "buy", 1)]
    assert memory.reconcile(reading(positions={"AAA": 1, "BBB": 2}), 0) == {"AAA": 1, "BBB": 2}
    assert memory.reconcile(reading(orders, positions={"AAA": 1}), 0) == {"BBB": 0}
    assert list(memory.by_symbol) == ["AAA"]


def test_a_position_that_could_not_be_read_is_looked_at_again():
    memory = Memory()
    for positions in ({"AAA": 1}, {"AAA": "some"}, {}):
        memory.reconcile(reading(positions=positions), 0)
    assert memory.by_symbol == {}


@pytest.mark.parametrize(
    ("step", "until", "after"),
    [
        (0, 600 + 2 * HOUR, 600 + 2 * HOUR),
        (0, 601 + 2 * HOUR, 600),  # ten settle times
        (2 * HOUR, 10**6, 10**6),  # the last two readings disagree, so this one may be wrong
        (-2 * HOUR, 10**6, 10**6),
    ],
)
def test_a_time_far_ahead_is_cut_back_once_two_readings_agree(step, until, after):
    memory = on_tuesday(sent(until=NOW + until))
    memory.lapse(NOW + step, 60, lists_orders=True)
    assert memory.find("AAA", "a").until == NOW + after


@pytest.mark.parametrize(
    ("changes", "lists_orders", "counts"),
    [
        ({"accepted": True}, True, False),
        ({"accepted": True}, False, True),
        ({"accepted": True, "unseen": 0}, False, False),
        ({}, False, False),
        ({"awaits_approval": True}, True, True),
    ],
)
def test_an_order_lapses_unless_it_may_still_show(changes, lists_orders, counts):
    memory = on_tuesday(sent(until=NOW, **changes))
    memory.lapse(NOW, 60, lists_orders)
    assert (any(memory.sent()), bool(memory.find("AAA", "a"))) == (counts, True)
    memory.lapse(NOW, 60, lists_orders)
    assert bool(memory.find("AAA", "a")) is counts


@pytest.mark.parametrize(
    ("outcome", "is_exit", "expected"),
    [
        (SendOutcome.ACCEPTED, False, (NOW + 60, True, False)),
        (SendOutcome.UNKNOWN, False, (NOW + 60, False, False)),
        (SendOutcome.AWAITING_APPROVAL, False, (NOW + 600, False, True)),
        (SendOutcome.AWAITING_APPROVAL, True, (NOW + 600, False, False)),
    ],
)
def test_how_a_send_ended_says_how_long_its_order_counts(outcome, is_exit, expected):
    memory = on_tuesday(sent(lapsed=True))
    send = Send(lambda: contextlib.nullcontext(memory), lambda: NOW, 60, "AAA", "a", is_exit)
    send.end(outcome)
    (order,) = memory.sent()
    assert (order.until, order.accepted, order.awaits_approval) == expected
    for _ in range(2):  # the second finds nothing to take back
        send.end(SendOutcome.REFUSED)
    assert (memory.by_symbol, memory.risk.orders_today) == ({}, 1)
    assert [entry["outcome"] for entry in memory.unsaved.entries] == [outcome, *["refused"] * 2]


def test_every_counter_comes_back_from_its_rows():
    memory = on_tuesday(sent(limit=Decimal(99), oco="x"))
    memory.previous_equity, memory.forgiven_close, memory.reset_at = map(Decimal, (1, 2, 3))
    rows = [store.encoded_symbol(*each) for each in memory.by_symbol.items()]
    back = store.decoded(store.encoded(memory, "a"), rows)
    assert (back.previous_equity, back.forgiven_close, back.reset_at) == (1, 2, 3)
    assert (back.left_day, back.time) == (Day(MONDAY, 1, Decimal(100)), NOW)
    assert (back.risk, back.by_symbol) == (memory.risk, memory.by_symbol)
    assert store.to_json([Decimal("1E+3")]) == '["1000"]'


def test_the_positions_of_a_version_1_state_are_written_to_the_new_one():
    risk = {"peak_equity": "1", "last_equity": "1", "day_start_equity": "1", "day": None}
    old = {"risk": risk, "shown": {"AAA": ["5", "2", "1"]}, "sent": []}
    memory = store.from_version_1(json.dumps(old))
    assert (memory.state_of("AAA")[:3], memory.unsaved.symbols) == ((5, 2, 1), {"AAA"})
