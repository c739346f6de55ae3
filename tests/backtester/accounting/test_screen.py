"""The screen's bounds lie on the safe side of amounts that are worked out by hand."""

from decimal import Decimal as D

import pytest

from backtester import Future, Margin, MarketData, Shorting
from backtester.accounting.screen import Screen
from backtester.markets.margin import AccountTerms
from helpers import market

BARS = MarketData(market(AAA=[(100, 104, 90, 102), (110, 120, 95, 96)]))
FLAT = MarketData(market(AAA=[100] * 11))


def bounds(terms, cash, size, data=BARS, rates=None):
    return Screen(data, terms, rates).bounds(D(cash), {"AAA": D(size)}, 0, len(data.timeline))


@pytest.mark.parametrize(
    ("terms", "size", "least", "at_close", "margin"),
    [
        (AccountTerms(), 10, [1000, 960], [1020, 960], 0),
        (AccountTerms(Shorting(0, 1)), -10, [-1020, -1100], [-1020, -960], 0),
        (AccountTerms(margin=Margin(2, 0)), 10, [900, 950], [1020, 960], [225, 237.5]),
        (AccountTerms(margin=Margin(2, 0)), "0.5", [45, 47.5], [51, 48], [11.25, 11.875]),
        (
            AccountTerms(contracts={"AAA": Future(5, 80, maintenance_margin=60)}),
            -2,
            [-1040, -1200],
            [-1020, -960],
            [120, 120],
        ),
    ],
    ids=["long", "short", "on margin", "half a share", "future"],
)
def test_each_bar_is_bounded_at_the_prices_at_which_it_is_checked(
    terms, size, least, at_close, margin
):
    found = bounds(terms, 0, size)
    assert (found.least, found.most_at_close) == (pytest.approx(least), pytest.approx(at_close))
    assert found.margin == pytest.approx(margin)
    assert (found.least < least).all()
    assert (found.most_at_close > at_close).all()


@pytest.mark.parametrize(
    ("terms", "rates", "cash", "size", "lost"),
    [  # 3.65% a year is 0.1% in ten days
        (AccountTerms(margin=Margin(2, 0.0365)), None, -1000, 11, 1),
        (AccountTerms(Shorting(365, 1)), None, 100, "-0.5", 0.05),
        (AccountTerms(), -0.0365, 1000, 1, 1),
    ],
    ids=["a loan", "half a share short", "a negative rate"],
)
def test_the_bounds_allow_for_interest_and_fees(terms, rates, cash, size, lost):
    before = cash + 100 * float(size)
    assert before - 10 * lost < bounds(terms, cash, size, FLAT, rates).least[-1] < before - lost


def test_the_quick_bounds_take_each_holdings_extreme_opens_and_closes():
    screen = Screen(BARS, AccountTerms(Shorting(3650, 1)), None)
    assert screen.extremes(D(50), {"AAA": D(10)}, 0) == (50 + 960, 50 + 1100, 256)
    least, most, _ = screen.extremes(D(2000), {"AAA": D(-10)}, 0)
    assert most == 2000 - 960
    assert 898.8 < least < 898.9  # less 1,100, and a day's fee of 1.10


def test_the_bounds_hold_for_more_cash_than_a_float_can_count():
    found = bounds(AccountTerms(), 10**20 + 1, 1, FLAT)
    assert int(found.least[0]) < 10**20 + 101 < int(found.most_at_close[0])
