"""What the engine does to be quick leaves no trace in the result."""

import decimal
import gc
import pickle
from decimal import Decimal as D
from fractions import Fraction as F
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from backtester import (
    BpsCommission,
    Dividend,
    Engine,
    FixedBpsSlippage,
    FlatCommission,
    MarketData,
    OrderEvent,
    RiskLimits,
    Shorting,
    Signal,
    UnknownSymbolError,
)
from backtester.accounting import equity as valuation
from backtester.accounting import ledger, screen
from backtester.accounting.portfolio import Portfolio
from backtester.accounting.screen import Screen
from backtester.data import Clock
from backtester.data.marks import as_whole_numbers
from backtester.execution import carry
from backtester.execution.watch import EquityWatch
from backtester.simulation import Simulation
from helpers import Script, buy, day, engine, market, observed, sell, target
from random_runs import outcome

TERMS = {"initial_cash": 10**5, "fees": BpsCommission(3), "slippage": FixedBpsSlippage(7)}
SEEDS = range(40)  # enough to meet each kind of breach, and ruin


def walks(symbols, bars, places, missing=0.0):
    rng = np.random.default_rng(symbols)
    closes = 50 * np.exp(rng.normal(0, 0.01, (symbols, bars)).cumsum(axis=1))
    return {
        f"S{number}": [
            None if bar and rng.random() < missing else round(close, places)
            for bar, close in enumerate(row)
        ]
        for number, row in enumerate(closes.tolist())
    }


@pytest.mark.parametrize("places", [2, 5, 17])
@pytest.mark.parametrize("symbols", [1, 7])
@pytest.mark.parametrize("last_weight", [0.1, -0.1])
def test_equity_is_exact_in_any_order_of_reading_and_its_floats_are_the_nearest(
    places, symbols, last_weight
):
    prices = walks(symbols, 40, places, missing=0.2 if symbols > 1 else 0)
    weights = dict.fromkeys(prices, 0.12) | {"S0": last_weight}
    plan = {at: [target(**weights)] for at in (2, 3, 20)}
    options = {"fractional": True, "shorting": Shorting(200, 2), "fees": BpsCommission(3)}
    result = engine(market(**prices), plan, delist_after=None, **options).run()
    curve, floats = result.portfolio.equity_curve, result.equity.tolist()
    assert len(curve[-1].positions) == symbols
    for bar in [*range(40), 39, 5, 5, 7, 6, 30, 0]:
        point = curve[bar]
        last = {s: [p for p in own[: bar + 1] if p][-1] for s, own in prices.items()}
        worth = F(point.cash) + sum(F(q) * F(repr(last[s])) for s, q in point.positions.items())
        assert (F(point.equity), floats[bar]) == (worth, float(worth))
    assert pickle.loads(pickle.dumps(curve)) == curve


class Awake(Signal):
    """Called on every bar, since the engine cannot know what an override does."""

    calls = 0

    def on_market_event(self, event, data):
        self.calls += 1
        return super().on_market_event(event, data)


def in_stretches(df):
    return pd.Series(np.repeat([0, 1, 0.5, 0, -0.5, 1, 1, 0], 30)[: len(df)], df.index)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"warmup": 45},
        {"actions": [Dividend(day(at), "S0", "0.2") for at in (32, 50, 51, 170, 209)]},
        {"limits": RiskLimits(max_drawdown=0.03, liquidate=True), "on_reject": "record"},
        {"volume_cap": 0.1},
        {"risk_free": 0.04},
        {"shorting": Shorting(0, 1), "risk_free": {day(0): 0, day(130): -0.01}},
    ],
    ids=["plain", "warmup", "dividends", "limits", "partial fills", "interest", "free shorts"],
)
def test_skipping_idle_bars_gives_the_result_of_playing_them(options, monkeypatch):
    monkeypatch.setattr(carry, "BLOCK", 11)
    monkeypatch.setattr(valuation, "CELLS", 14)
    data, awake = market(volume=1000, **walks(1, 240, 2)), Awake(in_stretches)
    skipped, played = (Engine(data, s, **TERMS, **options).run() for s in (in_stretches, awake))
    assert awake.calls == 240 - options.get("warmup", 0)
    assert skipped.portfolio.entries == played.portfolio.entries != []
    assert repr(list(skipped.portfolio.equity_curve)) == repr(list(played.portfolio.equity_curve))
    assert skipped.equity.tolist() == [float(p.equity) for p in played.portfolio.equity_curve]
    assert repr(skipped.metrics) == repr(played.metrics)
    assert skipped.breaches == played.breaches


def test_random_runs_end_as_they_do_with_every_bar_and_order_checked_in_full(monkeypatch):
    monkeypatch.setattr(screen, "SPAN", 8)
    quick = [outcome(seed) for seed in SEEDS]
    never_clear = property(lambda _: 0, lambda *_: None)
    monkeypatch.setattr(Portfolio, "clear_until", never_clear, raising=False)
    monkeypatch.setattr(EquityWatch, "look_ahead", lambda *_: None)
    monkeypatch.setattr(Screen, "extremes", lambda *_: (D(0), D(0), 0))
    for shortcut in (
        "order_entry.OrderEntry._is_plainly_within",
        "order_entry.weights_are_within",
        "matching.cash_is_the_limit",
        "totals.FillTotals.passes",
    ):
        monkeypatch.setattr(f"backtester.execution.{shortcut}", lambda *_: False)
    monkeypatch.setattr(carry, "MANY_HOLDINGS", 99)
    for seed, run in zip(SEEDS, quick, strict=True):
        assert run == outcome(seed), seed
    broken = {rule for run in quick for rule, _ in run["breaches"]}
    assert broken >= {"max_drawdown", "max_daily_loss", "max_gross_exposure", "maintenance"}
    assert any(run["ruined"] for run in quick)


@pytest.mark.parametrize(("low", "trips"), [(108, False), (107.99999999999999, True)])
@pytest.mark.parametrize("rule", ["max_drawdown", "max_daily_loss"])
def test_a_loss_is_measured_to_the_last_digit_from_a_close_that_was_skipped(rule, low, trips):
    # All the cash is in one share, which closes at 120 and then falls by a tenth, or a hair more.
    data = market(AAA=[100] * 50 + [120] + [low] * 50)
    terms = {"initial_cash": 100, "fees": FlatCommission(0), "slippage": FixedBpsSlippage(0)}
    result = Engine(
        data, lambda df: df["close"] > 0, limits=RiskLimits(**{rule: 0.1}), **terms
    ).run()
    assert [breach[:2] for breach in result.breaches] == [(day(51), rule)] * trips


@pytest.mark.parametrize("symbols", [1, 10])
def test_borrow_fees_alone_trip_a_loss_limit_on_their_day(symbols):
    # 5,000 is short from day 1 at 73% a year, which is 10 a day. Day 52 takes the loss past 500.
    data = market(**{f"S{number}": [100] * 60 for number in range(symbols)})
    plan = {0: [sell(50 // symbols, f"S{number}") for number in range(symbols)]}
    options = {"shorting": Shorting(7300, 1), "limits": RiskLimits(max_drawdown=0.05)}
    result = engine(data, plan, **options).run()
    assert [breach[:2] for breach in result.breaches] == [(day(52), "max_drawdown")]
    assert result.portfolio.borrow_paid == 580


@pytest.mark.parametrize(("shares", "state"), [(100, "filled"), (101, "denied")])
def test_shares_that_are_sold_twice_make_room_under_a_gross_limit_once(shares, state):
    plan = {0: [buy(50)], 1: [sell(50), sell(50), buy(shares, "BBB")]}
    options = {"limits": RiskLimits(max_gross_exposure=1), "on_reject": "record"}
    result = engine(market(AAA=[100] * 3, BBB=[100, 100, 50]), plan, **options).run()
    assert list(result.orders["state"]) == ["filled", "filled", "rejected", state]


def test_a_short_signal_under_limits_is_valued_on_few_of_its_bars(monkeypatch):
    checked, check = [], EquityWatch.check_close
    monkeypatch.setattr(EquityWatch, "check_close", lambda watch: checked.append(1) or check(watch))
    limits = RiskLimits(max_drawdown=0.9, max_gross_exposure=1)
    result = Engine(market(**walks(1, 240, 2)), in_stretches, limits=limits, **TERMS).run()
    assert result.portfolio.borrow_paid > 0
    assert len(checked) < 24


def test_a_run_that_skips_stops_on_the_bar_that_it_is_told_to():
    result = Engine(market(**walks(1, 240, 2)), in_stretches, **TERMS).run()
    run = Simulation(result.inputs.data, Signal(in_stretches), result.inputs.settings)
    run.run_until(50)
    assert (run.clock.now, len(run.portfolio.equity_curve)) == (day(49), 50)
    assert run.step()
    assert run.clock.now == day(50)
    assert run.run().portfolio.equity_curve == result.portfolio.equity_curve


def test_a_strategy_sees_the_account_that_is_passed_in_while_the_simulated_one_trades():
    inputs = engine(market(AAA=[10, 10]), {}).run().inputs
    seen, given = [], SimpleNamespace(cash=D(7))

    class Buyer:
        def on_market_event(self, event, data):
            seen.append(data.account)
            return buy(1)(event.timestamp)

    run = Simulation(inputs.data, Buyer(), inputs.settings, given).run()
    assert (seen, run.account.cash) == ([given, given], 9_990)


def test_a_handler_replaces_its_stage_on_every_bar():
    inputs, heard = engine(market(AAA=[10, 10]), {}).run().inputs, []
    run = Simulation(inputs.data, Script({0: [buy(1)]}), inputs.settings, fills=heard.append).run()
    assert ([bar.timestamp for bar in heard], run.portfolio.trade_log) == ([day(0), day(1)], [])


def test_events_carry_the_bars_own_stamps_through_a_change_of_the_clocks():
    times = pd.date_range("2020-11-01 00:50", periods=1100, freq="min", tz="America/New_York")
    data = MarketData(pd.DataFrame(dict.fromkeys(["open", "high", "low", "close"], 1.0), times))
    stamps = observed(data, lambda event, _: event.timestamp.isoformat())
    assert stamps == [time.isoformat() for time in times]


def test_a_holder_who_owes_cash_is_ruined_by_a_fall():
    # 100 - 90 + 10 - 30 leaves cash at -10, beside 9 shares that fall from 10 to 1.
    data = market(AAA=[10, 10, 10, 10, 1, 1], BBB=[10, 10, (30, 30), 30, 30, 30])
    plan = {0: [buy(9), sell(1, "BBB")], 1: [buy(1, "BBB")]}
    options = {"cash": 100, "shorting": Shorting(0, 2), "fees": FlatCommission(0)}
    result = engine(data, plan, **options).run()
    assert (result.ruined, result.equity.tolist()) == (True, [100, 100, 80, 80, -1])


def test_the_clock_gives_no_price_of_a_symbol_that_has_yet_to_list():
    clock = Clock(MarketData(market(AAA=[1, 2, 3], BBB=[None, 5, 6])))
    clock.advance(day(0))
    with pytest.raises(UnknownSymbolError):
        clock.latest("BBB", "close")
    clock.advance(day(1))
    assert (clock.latest("BBB", "close"), clock.seen) == (D(5), {"AAA": 2, "BBB": 1})


@pytest.mark.parametrize("shares", ["3", "-0.00000007", "9e11", "9.3e15"])  # up to past 64 bits
@pytest.mark.parametrize("places", [(2, 2), (2, 7), (2, 17), (17, 17)])
def test_blocks_of_closes_join_up_and_hold_any_size(monkeypatch, places, shares):
    monkeypatch.setattr(valuation, "CELLS", 14)
    monkeypatch.setattr(valuation, "BARS_AHEAD", 7)
    first, second = (walks(n, 30, digits)["S0"] for n, digits in enumerate(places, 1))
    data, held = MarketData(market(A=first, B=second)), {"A": D(shares), "B": D("1.5")}
    closes = zip(first[2:], second[2:], strict=True)
    worth = [F(shares) * F(repr(a)) + F(3, 2) * F(repr(b)) for a, b in closes]
    assert list(map(F, valuation.values(data, held, 2))) == worth
    nearest = [float(F(1, 1000) + value) for value in worth[:25]]
    history = valuation.EquityHistory(data, 2, {})
    history.change(D("0.001"), held)
    history.count = 25
    assert history.equity().tolist() == nearest


@pytest.mark.parametrize(
    ("least", "most"), [(1, 3), (-8, -3), (-5, 9), (15, 24), (30, 40), (-320, -310), (-300, 300)]
)
def test_prices_of_any_size_become_whole_numbers_as_they_are_printed(least, most):
    drawn = 10 ** np.random.default_rng(0).uniform(least, most, 2000)
    edges = np.concatenate([2.0 ** np.round(np.log2(drawn)), 10.0 ** np.round(np.log10(drawn))])
    prices = np.concatenate([drawn, edges, np.nextafter(edges, 0)]).reshape(2, -1)
    whole, places = as_whole_numbers(prices)
    assert [F(n, 10**places) for n in whole.flat] == [F(repr(p)) for p in prices.ravel().tolist()]


def test_the_clock_has_no_bar_before_it_starts():
    clock = Clock(MarketData(market(AAA=[1, 2, 3], BBB=[None, 5, 6])))
    assert [(clock.has_bar(s), clock.open(s)) for s in ("AAA", "BBB")] == [(False, None)] * 2


def five_holdings(closes):
    data = market(**dict.fromkeys("ABCDE", closes))
    return engine(data, {0: [buy(1, symbol) for symbol in "ABCDE"]})


def test_the_digits_of_equity_tell_nothing_of_later_closes():
    def digits(last_close):
        run = five_holdings([100.5] * 4 + [last_close])
        return [run.step() and str(run.portfolio.equity) for _ in range(4)]

    assert digits(100.5) == digits(100.12345) == digits(100 / 3) == digits(1 / 3)


def test_unrounded_closes_are_valued_in_a_context_that_traps_everything():
    every_signal = list(decimal.getcontext().traps)
    with decimal.localcontext(decimal.Context(prec=2, traps=every_signal)):
        result = five_holdings([100] * 9 + [1 / 3]).run()
        last, nearest = list(result.portfolio.equity_curve)[-1].equity, result.equity.iloc[-1]
    # 10,000 - 5 x 100 + 5 x 0.3333333333333333
    assert (last, nearest) == (D("9501.6666666666666665"), 9501.6666666666666665)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_result_keeps_its_orders_in_every_pickle_protocol(protocol):
    plan = {0: [buy(1, stop_loss=5), target(AAA=0.5)]}
    result = engine(market(AAA=[10, 11, 12]), plan).run()
    copied = pickle.loads(pickle.dumps(result, protocol))
    assert list(copied.orders["state"]) == ["filled", "filled", "unfilled"]
    assert copied.orders.equals(result.orders)


def test_filled_orders_leave_nothing_to_collect_and_are_read_back_as_they_were_placed():
    times = pd.date_range("2020-11-01 00:50", periods=400, freq="min", tz="America/New_York")
    data = MarketData(pd.DataFrame(dict.fromkeys(["open", "high", "low", "close"], 2.0), times))

    class Flipper:
        def on_market_event(self, event, data):
            return (sell if data.account.positions else buy)(3, "ASSET")(event.timestamp)

    result = Engine(data, Flipper(), limits=RiskLimits(max_gross_exposure=1), **TERMS).run()
    gc.collect(0)
    orders = vars(result.order_book)["_orders"]
    tracked = set(map(gc.is_tracked, [*orders[:-1], *result.portfolio.ledger.rows]))
    assert tracked == {gc.is_tracked(D(1))}  # as it is from Python 3.13 on
    placed = [OrderEvent(t, "ASSET", ["buy", "sell"][at % 2], 3) for at, t in enumerate(times)]
    assert repr(result.order_book.instructions) == repr(placed)
    assert list(result.orders["state"]) == ["filled"] * 399 + ["unfilled"]
    assert list(map(str, result.trades["timestamp"])) == list(map(str, times[1:]))


def test_a_run_that_goes_on_while_its_trades_are_read_keeps_every_entry(monkeypatch):
    plan = {0: [buy(1)], 1: [buy(2)], 2: [buy(3)]}
    run = engine(market(AAA=[10] * 4), plan, actions=[Dividend(day(2), "AAA", 1)])
    build = ledger.fill_event

    def finish_meanwhile(*terms):  # as another thread might
        monkeypatch.undo()
        run.run()
        return build(*terms)

    assert run.step()
    assert run.step()
    monkeypatch.setattr(ledger, "fill_event", finish_meanwhile)
    assert len(run.portfolio.trade_log) == 1
    assert [trade.position_after for trade in run.portfolio.trade_log] == [1, 3, 6]
    assert run.portfolio.entries[1].kind == "dividend"
