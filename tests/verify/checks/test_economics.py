import itertools
import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from backtester import BpsCommission, FixedBpsSlippage, FlatCommission, OrderEvent, Shorting, Signal
from backtester.data.synthetic import planted_trend, random_walk
from helpers import COSTS, buy, engine, market, sell, target
from verify.checks import costs, economics
from verify.checks.check import KINDS
from verify.checks.evidence import Evidence
from verify.curves.curve import Curve
from verify.identity.documents import plain
from verify.subjects.options import ProbeSettings

COST_CHECKS = costs.costs, costs.break_even, costs.delay, costs.spread, costs.capacity
CHECKS = (*(kind for kind in KINDS.values() if kind.module == "economics"), *COST_CHECKS)
TRENDING = planted_trend(600, seed=3, edge=0.004)
PRICES = [100, 100, 104, 110, 110]
ROUND_TRIP = {0: [buy(50)], 2: [sell(50)]}  # 5,000 bought and 5,500 sold


def trend(df):
    return df["close"] > df["close"].shift(20)


class TrendInShares:
    """Buys a fixed number of shares, or as many as nine tenths of its equity will."""

    def __init__(self, shares=None):
        self.shares = shares

    def on_market_event(self, event, data):
        if data.count("ASSET") > 20:
            closes, held = data.array("ASSET", 21), data.account.positions.get("ASSET")
            if closes[-1] > closes[0] and not held:
                size = self.shares or int(0.9 * float(data.account.equity) / closes[-1])
                yield OrderEvent(event.timestamp, "ASSET", "buy", size)
            elif closes[-1] <= closes[0] and held:
                yield OrderEvent(event.timestamp, "ASSET", "sell", held)


def seen(data, strategy, **options):
    result = engine(data, strategy, **options).run()
    return Evidence(result.inputs.data, ProbeSettings.checked({}), result=result)


HONEST = seen(TRENDING, Signal(trend), **COSTS)


def curve_of(returns, index=None):
    equity = 100 * np.cumprod(np.append(1, 1 + np.asarray(returns)))
    index = pd.bdate_range("2020-01-01", periods=len(equity)) if index is None else index
    return Curve(index, equity, 252.0)


def foreign(returns, baseline=None, index=None):
    curves = curve_of(returns, index), None if baseline is None else curve_of(baseline, index)
    return replace(HONEST, result=None, foreign=curves)


def statuses(evidence):
    return {check.id: check.status for check in (each(evidence) for each in CHECKS)}


def test_a_real_edge_at_realistic_costs_draws_no_warning():
    evidence = replace(HONEST, delayed=(curve_of([0.1, 0.1]), curve_of([0.1, 0])))
    assert set(statuses(evidence).values()) == {"pass"}
    for check in (each(evidence) for each in CHECKS):
        assert "sha256" not in json.dumps(plain(check.evidence), allow_nan=False)


def test_nothing_passes_without_a_run_or_a_trade():
    for evidence in (replace(HONEST, result=None), seen(market(AAA=PRICES), {})):
        assert set(statuses(evidence).values()) == {"skip"}


def test_the_returns_of_a_leak_are_not_studied():
    found = statuses(replace(HONEST, leak=object(), delayed=(HONEST.curve,)))
    assert {id for id, status in found.items() if status != "skip"} == {
        *("net_profit", "costs", "spread", "capacity")
    }


def test_only_the_net_loss_fails_a_ruined_run():
    bars = market(AAA=[100, 100, 120, 150, 400, 400])
    found = statuses(seen(bars, {0: [target(AAA=-1)]}, shorting=Shorting(0, 1), **COSTS))
    assert [id for id, status in found.items() if status == "fail"] == ["net_profit"]


@pytest.mark.parametrize(
    ("returns", "status"),
    [([0.1, -0.05], "pass"), ([0.1, -0.1], "fail"), ([0.1, -1], "fail"), ([0, 0], "skip")],
)
def test_another_engines_curve_must_gain(returns, status):
    found = statuses(foreign(returns))
    assert found["net_profit"] == status
    assert {found[check(HONEST).id] for check in COST_CHECKS} == {"skip"}


def test_free_trading_warns():
    assert costs.costs(seen(market(AAA=PRICES), ROUND_TRIP)).status == "warn"
    check = costs.costs(seen(market(AAA=PRICES), ROUND_TRIP, fees=FlatCommission(21)))
    assert (check.status, check.evidence["paid_bps"]) == ("pass", pytest.approx(40))  # 42 / 10,500


@pytest.mark.parametrize(("fee", "status"), [(166, "pass"), (167, "warn"), (300, "warn")])
def test_break_even_of_share_orders_is_gross_profit_over_money_traded(fee, status):
    check = costs.break_even(seen(market(AAA=PRICES), ROUND_TRIP, fees=FlatCommission(fee)))
    assert check.evidence["break_even_bps"] == pytest.approx(1e4 * 500 / 10_500)
    assert check.evidence["total_returns"][0] == pytest.approx(0.05)
    assert check.status == status  # two fees of 166.67 are two thirds of 500


@pytest.mark.parametrize(
    ("strategy", "compounds"),
    [(Signal(trend), True), (TrendInShares(), True), (TrendInShares(100), False)],
    ids=["weights", "shares from equity", "fixed shares"],
)
def test_the_ledger_agrees_with_the_cost_curve_and_ends_flat_at_break_even(strategy, compounds):
    bars = planted_trend(600, seed=3, edge=0.002)

    def total_return(bps):
        run = engine(bars, strategy, cash=100_000, fees=BpsCommission(bps)).run()
        return run.metrics.total_return

    found = costs.break_even(seen(bars, strategy, cash=100_000, **COSTS)).evidence
    assert found["compounds"] == compounds
    assert total_return(0.98 * found["break_even_bps"]) > 0
    assert total_return(1.02 * found["break_even_bps"]) < 0
    for at in (0, 2):
        expected = total_return(found["cost_bps"][at])
        assert found["total_returns"][at] == pytest.approx(expected, rel=0.02)


def test_a_gross_loss_has_no_break_even():
    check = costs.break_even(seen(market(AAA=[100, 100, 97, 90, 90]), ROUND_TRIP))
    assert (check.status, check.evidence["break_even_bps"]) == ("skip", 0)


@pytest.mark.parametrize(
    ("one", "two", "status"), [(0.02, -0.01, "pass"), (0, 0.01, "warn"), (-0.02, 0.01, "warn")]
)
def test_a_profit_that_one_bar_of_delay_removes_warns(one, two, status):
    evidence = seen(market(AAA=PRICES), ROUND_TRIP)
    assert costs.delay(evidence).status == "skip"
    check = costs.delay(replace(evidence, delayed=(curve_of([one, 0]), curve_of([two, 0]))))
    assert check.status == status
    assert check.evidence["total_returns"] == pytest.approx([0.05, one, two])


def bouncing(spread, bars=400):
    """Bars of 1% volatility whose 50 trades each fall on the bid or the ask."""
    rng = np.random.default_rng(1)
    middle = rng.normal(0, 0.01 / 50**0.5, bars * 50).cumsum().reshape(bars, 50)
    prices = 100 * np.exp(middle + rng.choice([-0.5, 0.5], (bars, 50)) * spread)
    return [(row[0], row.max(), row.min(), row[-1]) for row in prices]


@pytest.mark.parametrize(
    ("symbol", "slippage", "status"),
    [("WIDE", 5, "warn"), ("WIDE", 100, "pass"), ("AAA", 0, "pass")],
)
def test_a_wide_spread_warns_if_it_is_traded_and_not_paid(symbol, slippage, status):
    bars = market(AAA=bouncing(0), WIDE=bouncing(0.02))
    check = costs.spread(seen(bars, {0: [buy(10, symbol)]}, slippage=FixedBpsSlippage(slippage)))
    assert check.status == status
    assert check.evidence["edge_bps"] == pytest.approx(200 * (symbol == "WIDE"), abs=20)


@pytest.mark.parametrize(
    ("spread", "slippage", "status"), [(0.02, 5, "warn"), (0.02, 100, "pass"), (0, 0, "pass")]
)
def test_a_spread_shows_where_each_open_repeats_the_close_before(spread, slippage, status):
    bars = [
        (before[3], max(high, before[3]), min(low, before[3]), close)
        for before, (_, high, low, close) in itertools.pairwise(bouncing(spread))
    ]
    check = costs.spread(seen(market(AAA=bars), ROUND_TRIP, slippage=FixedBpsSlippage(slippage)))
    assert check.status == status
    assert check.evidence["abdi_ranaldo_bps"] == pytest.approx(10_000 * spread, abs=25)
    if status == "warn":
        assert int(re.search(r"Slippage\((\d+)", check.fix)[1]) == pytest.approx(100, abs=12)


def test_one_crash_that_is_undone_is_not_a_spread():
    bars = bouncing(0)
    open_, high, _, close = bars[200]
    bars[200] = (open_, high, 0.7 * close, 0.7 * close)
    bars[201] = (0.7 * close, bars[201][1], 0.7 * close, bars[201][3])
    found = costs.spread(seen(market(AAA=bars), ROUND_TRIP)).evidence
    assert found["abdi_ranaldo_bps"] > found["noise_bps"]
    assert found["least_spread_bps"] == 0


def test_closes_alone_show_no_spread():
    assert costs.spread(seen(market(AAA=PRICES), ROUND_TRIP)).status == "skip"


@pytest.mark.parametrize(
    ("volume", "options", "size", "status"),
    [
        (1000, {}, 20_000, "pass"),  # 50 shares are half of the 100 allowed
        (250, {}, 5_000, "warn"),
        (1000, {"volume_cap": 0.25}, 50_000, "pass"),
        (250, {"volume_cap": 0.1}, 10_000, "pass"),  # the engine cut its fills to the cap
    ],
)
def test_capacity_is_the_cash_at_which_orders_reach_the_cap(volume, options, size, status):
    check = costs.capacity(seen(market(volume, AAA=PRICES), ROUND_TRIP, **options))
    assert (check.status, check.evidence["capacity"]) == (status, pytest.approx(size))


def test_one_thin_bar_does_not_set_the_capacity():
    bars = market(1000, AAA=[100] * 42)
    bars.loc[5, ["high", "volume"]] = 101, 0  # with no range, it would be a suspension
    plan = {bar: [sell(50) if bar % 2 else buy(50)] for bar in range(40)}
    found = costs.capacity(seen(bars, plan)).evidence
    assert (found["capacity"], found["first_order_capacity"]) == pytest.approx((20_000, 0))


@pytest.mark.parametrize("volume", [0, np.nan])
def test_capacity_needs_volume(volume):
    assert costs.capacity(seen(market(volume, AAA=PRICES), ROUND_TRIP)).status == "skip"


def noise(seed, mean, deviation):
    """Four years of returns with exactly this mean."""
    draws = np.random.default_rng(seed).normal(0, deviation, 1008)
    return draws - draws.mean() + mean


RISING = noise(0, 0.002, 0.01)


@pytest.mark.parametrize(
    ("returns", "versus_holding", "exposure"),
    [
        (0.5 * RISING + noise(1, 0, 0.005), "warn", "warn"),
        (RISING, "pass", "warn"),
        (RISING + noise(1, 0.001, 0.005), "pass", "pass"),
        (noise(1, 0.0006, 0.005), "pass", "pass"),
        (noise(1, -0.0006, 0.005), "warn", "skip"),
    ],
    ids=["diluted market", "the market", "market and alpha", "neutral and trailing", "loss"],
)
def test_the_market_is_held_against_it_only_without_alpha(returns, versus_holding, exposure):
    found = statuses(foreign(returns, RISING))
    assert (found["buy_and_hold"], found["market_exposure"]) == (versus_holding, exposure)


def test_alpha_and_beta_are_those_of_the_ledgers_returns():
    result = HONEST.result
    own, held = (run.equity.pct_change().to_numpy()[1:] for run in (result, result.baseline))
    peer = sm.OLS(own, sm.add_constant(held)).fit(cov_type="HAC", cov_kwds={"maxlags": 5})
    found = economics.market_exposure(HONEST).evidence
    assert (found["alpha"] / 252, found["beta"]) == pytest.approx(peer.params)
    assert found["alpha_t"] == pytest.approx(peer.tvalues[0])
    assert found["market_share"] == pytest.approx(peer.params[1] * held.mean() / own.mean())


@pytest.mark.parametrize(("last", "status"), [(0.12, "pass"), (0.11, "warn")])
def test_a_profit_made_in_one_year_warns(last, status):
    days = pd.to_datetime(["2019-12-31", "2020-06-30", "2020-12-31", "2021-01-04", "2022-12-30"])
    check = economics.periods(foreign([0.25, 0.2, -0.1, last], index=days))
    assert check.status == status  # 0.9 x 1.11 is under 1, and 0.9 x 1.12 over
    assert check.evidence["labels"] == ["2020", "2021", "2022"]
    assert check.evidence["returns"] == pytest.approx([0.5, -0.1, last])


@pytest.mark.parametrize(
    ("step", "bars", "period"),
    [("B", 756, "year"), ("B", 252, "quarter"), ("B", 100, "month"), ("B", 30, "week"),
     ("h", 200, "day"), ("min", 390, "hour"), ("min", 60, None)],
)  # fmt: skip
def test_short_runs_are_cut_finer(step, bars, period):
    index = pd.date_range("2021-11-01 09:30", periods=bars + 1, freq=step, tz="America/New_York")
    found = economics.periods(foreign(RISING[:bars], index=index)).evidence
    assert found.get("period") == period
    if period:
        assert np.prod(np.add(found["returns"], 1)) == pytest.approx(np.prod(1 + RISING[:bars]))


def test_every_warning_on_noise_has_a_fix():
    runs = [seen(random_walk(200, seed=seed, drift=0.001), Signal(trend)) for seed in range(5)]
    warnings = [check for run in runs for each in CHECKS if (check := each(run)).status == "warn"]
    assert {"costs", "buy_and_hold", "market_exposure"} <= {check.id for check in warnings}
    assert all(check.fix for check in warnings)
