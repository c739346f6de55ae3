"""Closes that are valued when they are read."""

from decimal import Decimal as D

import pytest

from backtester import MarketData
from backtester.accounting.equity import EquityHistory
from helpers import market


def test_the_highest_close_is_told_from_one_that_rounds_to_the_same_float():
    history = EquityHistory(MarketData(market(AAA=[1] * 5)), 0, {})
    for extra in (10**9, 1, 3, 2, 10**9):
        history.change(D(10**20 + extra), {})
        history.count += 1
    assert history.highest(1, 4) == 10**20 + 3


def test_many_holdings_are_valued_rightly_when_closes_are_passed_over():
    held = dict.fromkeys("ABCDE", D(1))
    history = EquityHistory(MarketData(market(**dict.fromkeys(held, range(1, 8)))), 0, {})
    history.change(D(0), held)
    history.count = 7
    assert [history.at(bar) for bar in (0, 1, 3, 3, 4, 6, 2)] == [5, 10, 20, 20, 25, 35, 15]


@pytest.mark.parametrize("shares", [2**power for power in range(40, 62)])
def test_a_value_just_past_a_machine_word_does_not_wrap_around(shares):
    held = dict.fromkeys("ABCDE", D(shares))
    history = EquityHistory(MarketData(market(**dict.fromkeys(held, [1] * 2))), 0, {})
    history.change(D(0), held)
    history.count = 2
    assert [history.at(0), history.at(1)] == [5 * shares] * 2
