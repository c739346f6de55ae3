from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from backtester import (
    BpsCommission,
    FixedBpsSlippage,
    FlatCommission,
    Margin,
    MarketData,
    RiskLimitError,
    RiskLimits,
    Shorting,
    Split,
)
from backtester.data.synthetic import random_walk
from backtester.settings import Settings
from helpers import COSTS, FREE, buy, day, engine, market, sell
from verify.curves.holdings import HoldingsByBar
from verify.curves.replay import DecisionReplayer, replay
from verify.curves.vectorised import VectorisedBacktest, agrees
from verify.subjects.decisions import Weights


def set_up(frame, costs=COSTS, **options):
    return MarketData(frame), Settings.checked(10_000, **costs, options=options)


def universe(bars=200):
    lives = {"AAA": (0, bars), "BBB": (30, bars), "CCC": (0, 150)}
    return pd.concat(
        random_walk(bars, seed=seed).iloc[first:last].assign(symbol=symbol)
        for seed, (symbol, (first, last)) in enumerate(lives.items())
    )


def test_the_vectorised_backtest_buys_at_the_next_open_and_pays_for_it():
    costs = {"fees": BpsCommission(100), "slippage": FixedBpsSlippage(0)}
    vectorised = VectorisedBacktest.of(
        *set_up(market(AAA=[100, (100, 110), (121, 130), 50]), costs)
    )
    curve = vectorised.curve(np.array([[1.0], [0.0], [0.0], [0.0]]), None)
    # 10,000 / 1.01 goes in at 100, is marked at 110, and is sold at 121 less 1%.
    invested = 10_000 / 1.01
    expected = [10_000, invested * 1.1, invested * 1.21 * 0.99, invested * 1.21 * 0.99]
    assert curve.equity == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("rebalance", [None, "weekly", 7])
@pytest.mark.parametrize("options", [{}, {"warmup": 20, "shorting": Shorting(500, 2)}], ids=str)
@pytest.mark.parametrize("frame", [random_walk(200), universe()], ids=["one", "ragged"])
def test_the_vectorised_backtest_agrees_with_the_ledger(frame, options, rebalance):
    data, settings = set_up(frame, **options)
    draws = np.random.default_rng(0).uniform(-1.2, 1.2, (20, len(data.symbols))).repeat(10, axis=0)
    draws[130:, 2:] *= 0.002  # more of CCC could not be sold when its bars end
    decisions = Weights(
        np.where(np.isnan(data.panel("close")), np.nan, draws), data.symbols, rebalance
    )
    replayer = DecisionReplayer(data, settings)
    quick = replayer.vectorised.curve(decisions.values, rebalance)
    exact = replayer.curve(decisions, exact=True)
    assert quick.equity == pytest.approx(exact.equity, rel=5e-4)
    assert agrees(quick, exact)


@pytest.mark.parametrize(
    "terms",
    [
        {"limits": RiskLimits(kill_switch=True)},
        {"volume_cap": 0.1},
        {"fractional": False},
        {"actions": [Split("2015-03-02", "AAA", 11, 10)]},
        {"costs": {**FREE, "fees": FlatCommission(1)}},
    ],
    ids=lambda terms: next(iter(terms)),
)
def test_the_vectorised_backtest_stands_down_for_what_it_does_not_model(terms):
    assert VectorisedBacktest.of(*set_up(random_walk(100).assign(symbol="AAA"), **terms)) is None


@pytest.mark.parametrize(
    ("limits", "applies"),
    [
        (RiskLimits(max_gross_exposure=0.5, max_position_weight=0.5, max_drawdown=0.12), True),
        (RiskLimits(max_drawdown=0.105), False),  # it loses 10%
        (RiskLimits(max_gross_exposure=0.49), False),
        (RiskLimits(max_position_weight=0.49), False),
        (RiskLimits(max_daily_loss=0.12, max_orders_per_day=1, allowed_symbols=["AAA"]), True),
        (RiskLimits(max_daily_loss=0.105), False),
        (RiskLimits(max_orders_per_day=0), False),
        (RiskLimits(allowed_symbols=["BBB"]), False),
    ],
)
def test_the_vectorised_backtest_applies_only_while_no_limit_is_near(limits, applies):
    vectorised = VectorisedBacktest.of(*set_up(market(AAA=[100, 100, 80]), FREE, limits=limits))
    assert (vectorised.curve(np.full((3, 1), 0.5), None) is not None) == applies


@pytest.mark.parametrize("rule", ["max_drawdown", "max_daily_loss"])
@pytest.mark.parametrize(("limit", "applies"), [(0.12, True), (0.09, False)])
def test_a_gap_counts_as_a_loss_though_it_is_gone_by_the_close(rule, limit, applies):
    data = market(AAA=[100, 100, (80, 100), 100])  # half of the account opens a fifth lower
    vectorised = VectorisedBacktest.of(*set_up(data, FREE, limits=RiskLimits(**{rule: limit})))
    assert (vectorised.curve(np.full((4, 1), 0.5), None) is not None) == applies


@pytest.mark.parametrize(
    ("rule", "share", "applies"),
    [
        ("max_position_value", 0.6, True),
        ("max_position_value", 0.52, False),
        ("max_order_value", 1.2, True),
        ("max_order_value", 0.6, False),
    ],
)
def test_limits_in_money_are_held_against_each_order_and_position(rule, share, applies):
    # Half of the account is bought, and one order for the whole of it then goes half short.
    data, settings = set_up(market(AAA=[100] * 4), FREE)
    limits = RiskLimits(**{rule: share * float(settings.initial_cash)})
    vectorised = VectorisedBacktest.of(data, replace(settings, limits=limits))
    weights = np.array([[0.5], [-0.5], [-0.5], [-0.5]])
    assert (vectorised.curve(weights, None) is not None) == applies


@pytest.mark.parametrize(
    "limit",
    [
        {"max_gross_exposure": 0.6},
        {"max_position_weight": 0.6},
        {"max_position_value": 6_000},
        {"max_order_value": 6_000},
    ],
    ids=str,
)
def test_an_order_at_the_last_close_can_be_denied_though_it_never_fills(limit):
    replayer = DecisionReplayer(*set_up(market(AAA=[100] * 3), FREE, limits=RiskLimits(**limit)))
    assert replayer.vectorised.curve(np.array([[0], [0], [0.5]]), None)
    with pytest.raises(RiskLimitError):
        replayer.curve(Weights(np.array([[0], [0], [1.0]]), ("AAA",)))


def test_a_weight_that_is_barely_over_its_limit_is_denied():
    limits = RiskLimits(max_position_weight=0.5)
    replayer = DecisionReplayer(*set_up(market(AAA=[1] * 3), FREE, limits=limits))
    with pytest.raises(RiskLimitError):
        replayer.curve(Weights(np.full((3, 1), 0.5 + 1e-10), ("AAA",)))


@pytest.mark.parametrize(
    ("side", "terms", "after", "end"),
    [
        (1, {"limits": RiskLimits(max_drawdown=0.2)}, 50, 5_000),
        (-1, {"shorting": Shorting(0, 1)}, 250, -5_000),
    ],
    ids=["drawdown", "ruin"],
)
def test_an_exit_that_waits_out_a_halt_takes_the_loss(side, terms, after, end):
    # 100 shares are traded at 100, and the order to close them meets a day without a bar.
    bars = market(AAA=[100, 100, None, after], BBB=[10] * 4)
    weights = np.array([[side, 0], [0, 0], [np.nan, 0], [0, 0]])
    curve = DecisionReplayer(*set_up(bars, FREE, **terms)).curve(Weights(weights, ("AAA", "BBB")))
    assert curve.equity[-1] == end


@pytest.mark.parametrize(("bar", "applies"), [(3, False), (9, True)])
def test_a_holding_whose_bars_have_ended_counts_against_limits_until_it_is_delisted(bar, applies):
    bars = market(AAA=[100] * 2, BBB=[10] * 12)
    weights = np.array([[0.5 if at < 2 else np.nan, 0.5 * (at >= bar)] for at in range(12)])
    replayer = DecisionReplayer(*set_up(bars, FREE, limits=RiskLimits(max_gross_exposure=0.6)))
    assert (replayer.vectorised.curve(weights, None) is not None) == applies
    exact = replayer.curve_or_none(Weights(weights, ("AAA", "BBB")), exact=True)
    assert (exact is not None) == applies


def test_costs_that_take_the_last_of_the_equity_are_left_to_the_engine():
    # The short has lost 99% when it is closed, which costs 2% of twice the starting equity.
    costs = {**FREE, "fees": BpsCommission(200)}
    vectorised = VectorisedBacktest.of(*set_up(market(AAA=[100, 100, 199, 199]), costs))
    assert vectorised.curve(np.array([[-1.0], [0], [0], [0]]), None) is None


@pytest.mark.parametrize("rule", ["max_drawdown", "max_daily_loss", "max_order_value"])
def test_no_limit_acts_on_the_engine_where_the_vectorised_backtest_stands_in(rule):
    rng, stood_in = np.random.default_rng(0), 0
    for _ in range(8):
        prices = 100 * np.exp(rng.normal(0, 0.05, (2, 20)).cumsum(axis=1)).reshape(2, 10, 2)
        bars = market(AAA=list(map(tuple, prices[0])), BBB=list(map(tuple, prices[1])))
        terms = {"shorting": Shorting(3000, 2), "margin": Margin(2, "0.2")}
        data, settings = set_up(bars, on_reject="record", **terms)
        decisions = Weights(rng.uniform(-0.5, 0.5, (5, 2)).repeat(2, axis=0), data.symbols)
        for limit in np.geomspace(0.01, 0.9, 25) * (20_000 if "value" in rule else 1):
            limited = replace(settings, limits=RiskLimits(**{rule: float(limit)}))
            if VectorisedBacktest.of(data, limited).curve(decisions.values, None):
                assert not replay(decisions, data, limited).breaches
                stood_in += 1
                break
    assert stood_in >= 6


def test_an_entry_that_waits_out_a_halt_pays_the_price_after_it():
    bars = market(AAA=[100, None, 200, 210, 190, 205], BBB=[10] * 6)
    decisions = Weights(np.array([[1, 0], [np.nan, 0], *[[1, 0]] * 4]), ("AAA", "BBB"))
    curve = DecisionReplayer(*set_up(bars, FREE)).curve(decisions)
    assert curve.equity[-1] == pytest.approx(10_000 * 205 / 200)


def test_a_symbol_whose_bars_have_ended_keeps_its_share_until_it_is_delisted():
    # Weights of 1 and 1 are scaled to a half each, so BBB's doubling adds only a half.
    bars = market(AAA=[100] * 2, BBB=[10, 10, 10, 10, 20])
    vectorised = VectorisedBacktest.of(*set_up(bars, FREE))
    weights = np.array([[1, 0.99], [1, 0.99], *[[np.nan, 1]] * 3])
    assert vectorised.curve(weights, None).equity[-1] == pytest.approx(15_000)
    weights[:2, 1] = 0  # now half of AAA would have to be sold, which only the engine can refuse
    assert vectorised.curve(weights, None) is None


def test_a_vectorised_backtest_that_disagrees_is_given_up():
    # The engine pays a 10% fee out of the half that it invests, so it holds 5,000 / 1.1.
    costs = {**FREE, "fees": BpsCommission(1000)}
    replayer = DecisionReplayer(*set_up(market(AAA=[100, 100, 200]), costs))
    decisions = Weights(np.full((3, 1), 0.5), ("AAA",))
    replayer.calibrate(decisions, replayer.curve(decisions, exact=True))
    assert replayer.curve(decisions).equity[-1] == pytest.approx(5_000 + 10_000 / 1.1)


def test_late_fills_get_later_opens():
    bars = market(AAA=[100, 100, 110, 120, 150, 140, 130])
    result = engine(bars, {0: [buy(10)], 3: [sell(10)]}).run()
    late = DecisionReplayer(result.inputs.data, result.settings).delayed({}, result)
    # On time, 100 to 150. A bar late, 110 to 140. Two bars late, 120 to 130.
    assert [curve.equity[-1] for curve in late] == [10_300, 10_100]

    vectorised = VectorisedBacktest.of(*set_up(bars, FREE))
    weights = np.array([[1.0], [1], [1], [0], [0], [0], [0]])
    ends = [vectorised.curve(weights, None, delay).equity[-1] for delay in (0, 1, 2)]
    assert ends == pytest.approx([15_000, 10_000 * 140 / 110, 10_000 * 130 / 120])


def test_positions_account_for_the_profit_through_a_split():
    bars = market(AAA=[100, (100, 110), (56, 60), (62, 61)])
    result = engine(bars, {0: [buy(10)]}, actions=[Split(day(2), "AAA", 2)]).run()
    holdings = HoldingsByBar.of(result)
    assert holdings.profit[:, 0] == pytest.approx([0, 100, 100, 20])
    assert holdings.moves[:, 0] == pytest.approx([0, 0.12, 62 / 56 - 1, 61 / 62 - 1])
    assert holdings.held[1, 0] == pytest.approx(0.1)
    assert holdings.weights[1, 0] == pytest.approx(1_100 / 10_100)


@pytest.mark.parametrize(("limit", "is_clear"), [(0.85, True), (0.81, False)])
def test_a_deep_fall_is_near_its_limit_only_if_little_more_of_what_is_left_would_reach_it(
    limit, is_clear
):
    # The fall is 80%. Losing a tenth of the 20% that is left would make it 82%.
    terms = set_up(market(AAA=[100, 100, 20, 20]), FREE, limits=RiskLimits(max_drawdown=limit))
    assert bool(VectorisedBacktest.of(*terms).curve(np.ones((4, 1)), None)) == is_clear
