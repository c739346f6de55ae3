"""The ledger and its arithmetic at their edges."""

import copy
import decimal
import math
import pickle
from decimal import Decimal as D

import pytest

from backtester import FlatCommission, MarketData, Shorting, UsageError
from backtester.accounting import equity as valuation
from backtester.accounting.ledger import Adjustment
from backtester.accounting.portfolio import Portfolio
from backtester.core import money
from helpers import buy, day, engine, equities, market, sell


def test_before_the_first_close_equity_is_the_cash():
    assert engine(market(AAA=[100, 100]), {}).portfolio.equity == 10_000


def test_each_trade_and_each_close_records_the_cash_that_was_left():
    portfolio = (
        engine(market(AAA=[100, 100, 110, 120]), {0: [buy(10)], 2: [sell(4)]}).run().portfolio
    )
    assert [trade.cash_after for trade in portfolio.trade_log] == [9000, 9480]
    curve = portfolio.equity_curve
    assert [point.cash for point in curve] == [10_000, 9000, 9000, 9480]
    assert portfolio.closes.equity().name == "equity"
    assert curve == curve[:]
    assert curve != curve[:-1]


def test_a_borrow_fee_shows_in_the_curve_on_a_day_with_no_trade():
    run = engine(market(AAA=[100] * 4), {0: [sell(50)]}, shorting=Shorting(730, 1)).run()
    assert equities(run) == [10_000, 10_000, 9999, 9998]  # 5,000 x 7.3% / 365
    assert run.portfolio.borrow_paid == 2


@pytest.mark.parametrize(("cash", "closes"), [("150", 3), ("150.01", 4)])
def test_fees_that_take_the_last_cent_are_ruin(cash, closes):
    data, plan = market(AAA=[100, 100, 50, 50]), {0: [buy(1)], 1: [sell(1)]}
    run = engine(data, plan, cash, fees=FlatCommission(50)).run()
    assert len(run.portfolio.equity_curve) == closes


def test_cash_can_be_paid_for_a_symbol_that_is_no_longer_held():
    portfolio = Portfolio(D(100), MarketData(market(AAA=[1])), 0)
    portfolio.adjust(Adjustment(day(0), "AAA", "dividend", D(5), D(0), ""))
    assert (portfolio.cash, portfolio.positions) == (105, {})


def held_through(data, held, cash, bars):
    history = valuation.EquityHistory(data, 0, {})
    history.change(cash, held)
    history.count = bars
    return history.equity().tolist()


def test_round_and_unrounded_prices_are_valued_together():
    data = MarketData(market(AAA=[1.25] * 3, BBB=[1 / 3] * 3))
    found = held_through(data, {"AAA": D(4), "BBB": D(3)}, D(10), 3)
    assert found == [float("15.9999999999999999")] * 3  # 10 + 5 + 3 x 0.3333333333333333


@pytest.mark.parametrize(
    ("quantity", "cash", "equity"),
    [("4", "10", 15), ("1e400", "1", math.inf), ("1", "1e400", math.inf)],
)
def test_equity_runs_to_the_last_bar_and_past_the_largest_float(quantity, cash, equity):
    data = MarketData(market(AAA=[1.25] * 5))
    assert held_through(data, {"AAA": D(quantity)}, D(cash), 5) == [equity] * 5


def test_holdings_are_valued_exactly_in_a_context_with_no_room_for_cents():
    data = MarketData(market(**{symbol: [1.25] for symbol in "ABCDE"}))
    with decimal.localcontext(prec=1, Emin=0):
        value = next(valuation.values(data, dict.fromkeys("ABCDE", D(1)), 0))
    assert value == D("6.25")


@pytest.mark.parametrize(("inside", "outside"), [("9.9e99", "1e100"), ("1e-1000", "9.9e-1001")])
def test_the_range_of_numbers_ends_where_it_is_said_to(inside, outside):
    assert money.to_number(inside, "cash") == D(inside)
    with pytest.raises(UsageError, match="cash is out of range"):
        money.to_number(outside, "cash")


def test_text_that_is_no_number_is_named_so_in_a_context_that_traps_nothing():
    with decimal.localcontext(traps=[]), pytest.raises(UsageError, match="a number such as"):
        money.to_number("ten", "cash")


@pytest.mark.parametrize("value", [True, 2.0, "2", 10**100], ids=["bool", "float", "text", "huge"])
def test_a_count_is_a_whole_number_in_range(value):
    with pytest.raises(UsageError, match=r"^warmup "):
        money.to_count(value, "warmup")


def test_our_contexts_take_nothing_from_the_default_one(monkeypatch):
    changed = {"prec": 2, "rounding": decimal.ROUND_UP, "Emin": -1, "Emax": 1, "capitals": 0}
    for name, value in {**changed, "clamp": 1}.items():
        monkeypatch.setattr(decimal.DefaultContext, name, value)
    monkeypatch.setitem(decimal.DefaultContext.traps, decimal.DivisionByZero, False)
    context = money._context(3, decimal.ROUND_DOWN)
    assert context.divide(2, 3) == D("0.666")
    assert context.to_sci_string(context.plus(D("1e500"))) == "1E+500"
    assert context.plus(D("1e-500")) == D("1e-500")
    assert context.clamp == 0
    with pytest.raises(decimal.DivisionByZero):
        context.divide(1, 0)


def test_a_function_computes_in_its_own_context_and_gives_the_callers_back():
    @money.under(money.COST_ROUNDING)
    def share(amount, *, ways):
        return amount / ways

    with decimal.localcontext(prec=2) as callers:
        assert share(D(1), ways=3) == D("0.333333333334")
        assert decimal.getcontext() is callers


def test_a_short_is_ruined_by_a_rise_while_it_still_has_cash():
    data = market(AAA=[100, 100, 200, 100])
    run = engine(data, {0: [sell(100)]}, shorting=Shorting(0, 1)).run()
    assert equities(run) == [10_000, 10_000, 0]


def test_a_copy_of_the_curve_is_read_apart_from_its_original():
    run = engine(market(AAA=[100, 100, 110, 120]), {0: [buy(10)]}).run()
    curve = run.portfolio.equity_curve
    assert curve[1].equity == 10_000
    assert [each[2].equity for each in (copy.copy(curve), curve)] == [10_100, 10_100]
    assert pickle.loads(pickle.dumps(curve)) == curve
