"""The full checks of a set of fills, in an account of 1,000. Every price is 100."""

from decimal import Decimal as D

import pytest

from backtester import (
    Future,
    InsufficientCashError,
    Margin,
    MarketData,
    Perpetual,
    RiskLimitError,
    Shorting,
    Side,
)
from backtester.accounting.buying_power import require_funded, require_margin
from backtester.accounting.portfolio import Portfolio
from backtester.events import fill_event
from backtester.markets.margin import AccountTerms
from helpers import day, market

BARS, LEVERED = MarketData(market(AAA=[100], BBB=[100])), AccountTerms(margin=Margin(2, 0))


def price(symbol):
    return D(100)


def fill(symbol, size):
    return day(0), symbol, Side.BUY if size > 0 else Side.SELL, abs(D(size)), D(100), D(0), D(0), 1


def trade(held, **sizes):
    portfolio = Portfolio(D(1000), BARS, 0)
    for each in held.items():
        portfolio.apply_fill(fill(*each))
    return "an order", [fill_event(fill(*each)) for each in sizes.items()], portfolio, price


@pytest.mark.parametrize(("aside", "most"), [(0, 20), (100, 18)])
def test_the_margin_needed_may_reach_the_equity_that_is_not_set_aside(aside, most):
    require_margin(*trade({}, AAA=most), LEVERED, D(aside))
    with pytest.raises(InsufficientCashError, match=f"equity is only {1000 - aside:,}"):
        require_margin(*trade({}, AAA=most + 1), LEVERED, D(aside))


def test_an_account_that_is_short_of_margin_may_reduce_but_not_add():
    require_margin(*trade({"AAA": 30}, AAA=-1), LEVERED)
    with pytest.raises(InsufficientCashError):
        require_margin(*trade({"AAA": 30}, BBB=1, AAA=-2), LEVERED)


def test_one_fill_that_adds_holds_the_whole_order_to_the_gross_limit():
    require_funded(*trade({"AAA": 10}, AAA=-5, BBB=-5), Shorting(0, 1))
    with pytest.raises(RiskLimitError, match="come to 1,100"):
        require_funded(*trade({"AAA": 10}, AAA=-5, BBB=-6), Shorting(0, 1))


def perpetual(**terms):
    return AccountTerms(contracts={"AAA": Perpetual({day(0): 0}, **terms)})


@pytest.mark.parametrize("size", [10, -10])
@pytest.mark.parametrize(
    ("terms", "initial", "maintenance"),
    [
        (AccountTerms(Shorting(0, 4), Margin(2, 0)), 500, 250),
        (AccountTerms(contracts={"AAA": Future(5, 80, maintenance_margin=60)}), 800, 600),
        (perpetual(leverage=2), 500, 50),  # 5%
        (perpetual(leverage=20), 50, 25),  # half of the initial
        (perpetual(leverage=2, maintenance=0.1), 500, 100),
    ],
)
def test_a_short_needs_the_margin_of_a_long(terms, size, initial, maintenance):
    held = {"AAA": D(size)}
    assert terms.initial_margin(held, price) == initial
    assert terms.maintenance_margin(held, price) == maintenance


@pytest.mark.parametrize(("size", "needed"), [("0.5", 50), ("-0.5", 0)])
def test_with_no_margin_loan_shares_back_no_contract(size, needed):
    assert perpetual().maintenance_margin({"BBB": D(size)}, price) == needed
