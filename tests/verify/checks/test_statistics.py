"""What the statistical checks conclude and say."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from backtester import BuyAndHold, Engine, MarketData, Signal
from backtester.data.synthetic import planted_trend, random_walk
from helpers import FREE
from verify import verify_strategy
from verify.checks import run_checks, statistics
from verify.checks.evidence import Evidence
from verify.curves.curve import Curve
from verify.subjects.options import ProbeSettings
from verify.trials.counter import Trials, Variants

NOISE, TRENDING = random_walk(600, seed=3), planted_trend(600, seed=3, edge=0.004)
IDS = [
    "probabilistic_sharpe",
    "deflated_sharpe",
    "track_record",
    "bootstrap",
    "timing",
    "overfitting",
    "trade_count",
]


def trend(df):
    return np.sign(df["close"].diff(20))


def quick_trend(df):
    return np.sign(df["close"].diff(5))


def run(strategy, frame):
    data = MarketData(frame)
    result = Engine(data, strategy, initial_cash=100_000, **FREE).run()
    return Evidence(data, ProbeSettings(), result=result)


def curve_of(returns, **fields):
    equity = np.cumprod([1, *(1 + returns)])
    curve = Curve(pd.bdate_range("2020", periods=len(equity)), equity, 252)
    return Evidence(MarketData(NOISE), ProbeSettings(), foreign=(curve, None), **fields)


def returns_with(sharpe, bars=1000, seed=0):
    """Exactly this annual Sharpe ratio."""
    noise = stats.zscore(np.random.default_rng(seed).normal(size=bars), ddof=1)
    return 0.01 * (noise + sharpe / math.sqrt(252))


def searched(columns, earlier=0):
    count = len(columns)
    variants = Variants.of([{}] * count, np.array(columns), list(map(len, columns)), 0, None)
    return curve_of(
        columns[0], trials=Trials(count + earlier, "declared", count, variants=variants)
    )


def outcomes(evidence):
    return {check.id: check for check in run_checks(evidence, ("statistics",))}


def test_a_planted_edge_passes_and_noise_warns_with_a_fix():
    edge, noise = (outcomes(run(Signal(quick_trend), frame)) for frame in (TRENDING, NOISE))
    assert list(edge) == IDS
    assert [edge[name].status for name in IDS] == [*["pass"] * 5, "skip", "pass"]
    assert [noise[name].status for name in IDS] == [*["warn"] * 5, "skip", "pass"]
    for check in (*edge.values(), *noise.values()):
        assert (check.category, check.required) == ("statistics", False)
        assert bool(check.fix) == (check.status == "warn")
        assert json.loads(json.dumps(check.evidence)) == check.evidence


def test_a_strategy_that_looks_ahead_gets_no_statistics():
    def peek(df):
        return df["close"].shift(-2) > df["close"].shift(-1)

    report = verify_strategy(peek, NOISE[:100], max_calls=10, **FREE)
    summaries = {check.id: check.summary for check in report.checks if check.id in IDS}
    assert set(summaries.values()) == {"Not checked: its returns come from looking ahead."}


def test_no_run_and_a_flat_curve_are_skipped():
    for evidence in (Evidence(MarketData(NOISE), ProbeSettings()), curve_of(np.zeros(99))):
        assert {check.status for check in outcomes(evidence).values()} == {"skip"}


def test_another_engines_curve_gets_what_needs_no_positions():
    checks = outcomes(curve_of(returns_with(2)))
    assert [checks[name].status for name in IDS] == [*["pass"] * 4, *["skip"] * 3]
    assert checks["timing"].summary == "Not checked: only its equity curve was given."


def test_a_short_run_is_not_resampled():
    checks = outcomes(run(Signal(quick_trend), NOISE[:30]))
    for name in ("bootstrap", "timing"):
        assert checks[name].summary == "Not checked: it has fewer than 30 returns."


def test_the_track_record_says_how_many_more_bars():
    # Two equally likely, alternating values: no skew, a kurtosis of 1, so D = 1.
    returns = 0.01 * (stats.zscore(np.tile([1, -1], 126), ddof=1) + 0.1)
    check = statistics.track_record(curve_of(returns))  # 1 + (1.644854 / 0.1)^2 = 271.55
    assert check.summary == (
        "A Sharpe ratio of 1.59 takes 272 bars (1.08 years) to tell from zero with 95% "
        "confidence, and it has 252 bars (1.00 years)."
    )
    assert check.fix == "Test it unchanged on about 20 more bars."
    assert "no track record is long enough" in statistics.track_record(curve_of(-returns)).summary


def test_one_lucky_bar_warns_although_the_papers_formulas_pass_it():
    checks = outcomes(curve_of(np.append(np.zeros(999), 0.1)))
    assert "97.7%, but 84.1%" in checks["probabilistic_sharpe"].summary
    assert {checks[name].status for name in (IDS[0], "track_record", "bootstrap")} == {"warn"}


def test_the_deflated_sharpe_says_which_variance_it_used():
    columns = [returns_with(sharpe, seed=seed) for seed, sharpe in enumerate([2, 1, 0])]
    known = statistics.deflated_sharpe(searched([*columns, np.zeros(1000)], earlier=6))
    assert known.evidence["variance"] == pytest.approx(1 / 252)  # that of 2, 1 and 0 is 1
    assert known.evidence["hurdle"] == pytest.approx(1.574598)  # the expected best of ten
    assert "10 unskilled trials that vary as the searched variants do" in known.summary
    declared = statistics.deflated_sharpe(curve_of(columns[0], trials=Trials(10, "declared")))
    assert declared.evidence["hurdle"] == pytest.approx(1.574598 * math.sqrt(252 / 999))
    assert "by sampling noise alone" in declared.summary
    assert (known.status, declared.status) == ("warn", "pass")


def test_a_grid_of_twins_does_not_hide_earlier_trials():
    twins = [returns_with(1.2)] * 2
    assert statistics.deflated_sharpe(searched(twins)).status == "pass"
    assert statistics.deflated_sharpe(searched(twins, earlier=500)).status == "warn"


def test_the_intervals_are_annual_and_follow_the_seed():
    evidence = curve_of(returns_with(2, bars=2520))
    facts = statistics.bootstrap(evidence).evidence
    assert facts["sharpe_interval"] == pytest.approx([1.38, 2.62], abs=0.12)  # 2 ± 1.96 / √10
    low, high = facts["total_return_interval"]
    assert low < facts["total_return"] < high
    assert statistics.bootstrap(evidence).evidence == facts
    other = statistics.bootstrap(replace(evidence, probing=ProbeSettings(seed=1))).evidence
    assert other["sharpe_interval"] != facts["sharpe_interval"]


def test_timing_pairs_each_position_with_the_move_after_its_fill():
    facts = statistics.timing(run(Signal(lambda df: trend(df) > 0), TRENDING)).evidence
    opens = np.append(TRENDING["open"], TRENDING["close"].iloc[-1])
    moves, long = opens[2:] / opens[1:-1] - 1, (trend(TRENDING) > 0).to_numpy()[:-1]
    assert facts["real"] == pytest.approx(moves[long].sum(), rel=1e-4)
    assert len(facts["shifted"]) == 200


def test_riding_a_rising_market_is_not_timing():
    rising = random_walk(600, seed=3, drift=0.003)
    checks = outcomes(run(Signal(lambda df: np.arange(len(df)) % 37 < 20), rising))
    assert (checks["probabilistic_sharpe"].status, checks["timing"].status) == ("pass", "warn")


def test_a_basket_bought_once_is_one_decision_with_no_timing():
    basket = pd.concat(random_walk(60, seed=seed).assign(symbol=f"S{seed}") for seed in range(40))
    checks = outcomes(run(BuyAndHold(), basket))
    assert checks["trade_count"].evidence == {"fills": 40, "trading_bars": 1}
    assert (checks["trade_count"].status, checks["timing"].status) == ("warn", "skip")


def test_overfitting_warns_when_the_winner_of_one_half_loses_the_other():
    # With equal totals, whatever a variant gains on one half it gives back on the other.
    level = [returns_with(1, bars=800, seed=seed) for seed in range(9)]
    check = statistics.overfitting(searched(level))
    assert check.status == "warn"
    assert check.evidence["probability"] > 0.95
    assert "not whether there is an edge" in check.summary
    clear = statistics.overfitting(searched([returns_with(10, bars=800, seed=9), *level]))
    assert clear.status == "pass"
    assert clear.evidence["logit_counts"] == [*[0] * 20, 12_870]
    assert statistics.overfitting(searched(level[:1])).status == "skip"
