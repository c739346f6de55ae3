import numpy as np
import pandas as pd
import pytest
from scipy import stats

from backtester import DataError, Engine, Signal, TargetEvent, UsageError
from backtester.data.synthetic import planted_trend, random_walk
from helpers import COSTS, FREE
from verify import verify_equity, verify_grid, verify_returns, verify_run, verify_strategy

QUICK = {**COSTS, "max_calls": 10}
TRENDING, NOISE = planted_trend(900, seed=2, edge=0.003), random_walk(600, seed=5)
RISING = random_walk(900, seed=1, drift=0.002)


def trend(df, lookback=20):
    if lookback < 1:
        raise ValueError("too short")
    return df["close"] > df["close"].shift(lookback)


def coins(df, seed=0):
    return (np.random.default_rng(seed).random(len(df) // 10 + 1) > 0.5).repeat(10)[: len(df)]


class Trend:
    def __init__(self, lookback=20):
        self.lookback, self.long = lookback, False

    def on_market_event(self, event, data):
        (symbol,) = event.symbols
        if data.count(symbol) <= self.lookback:
            return None
        closes = data.array(symbol, self.lookback + 1)
        was, self.long = self.long, bool(closes[-1] > closes[0])
        return None if was == self.long else TargetEvent(event.timestamp, {symbol: int(self.long)})


def sharpe_of(strategy, bars, **options):
    return Engine(bars, strategy, initial_cash=100_000, **COSTS, **options).run().metrics.sharpe


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (lambda df: df["close"] > 0, {}),
        (lambda df: (df["close"] > 0) / 2, {"rebalance": 1}),
        (lambda df: np.arange(len(df)) % 50 > 2, {}),
    ],
    ids=["all the time", "a steady half", "nearly all the time"],
)
def test_riding_a_rising_market_is_not_skill(rule, options):
    report = verify_strategy(rule, RISING, n_trials=1, **QUICK, **options)
    assert report.check("probabilistic_sharpe").status == "pass"
    assert (report.check("selection").status, report.verdict) == ("fail", "NEEDS_MORE_EVIDENCE")


def test_selection_tests_what_is_left_after_beta():
    report = verify_strategy(trend, TRENDING.iloc[:300], n_trials=7, **QUICK)
    result, facts = report.result, report.check("selection").evidence
    returns, market = (run.equity.pct_change().dropna() for run in (result, result.baseline))
    beta = stats.linregress(market, returns).slope
    own = returns - beta * market
    assert facts["beta"] == pytest.approx(beta)
    # Caution over skew and autocorrelation only ever lowers it from the plain t-test's.
    z = own.mean() / own.std() * np.sqrt(len(own) - 1)
    assert 0.8 * z < stats.norm.ppf(facts["probabilistic_sharpe"]) <= z + 1e-9
    assert facts["confidence"] == pytest.approx(facts["probabilistic_sharpe"] ** 7)


def test_one_lucky_bar_is_not_an_edge():
    best = int((NOISE["open"].shift(-2) / NOISE["open"].shift(-1)).idxmax())
    report = verify_strategy(lambda df: df.index == best, NOISE, n_trials=1, max_calls=10, **FREE)
    assert (report.check("net_profit").status, report.check("selection").status) == ("pass", "fail")


@pytest.mark.parametrize("code", [trend, Trend], ids=["signal", "class"])
def test_a_grid_picks_the_best_sharpe_and_counts_every_variant(code):
    lookbacks = [2, 20, 200]
    report = verify_grid(code, TRENDING, {"lookback": np.array(lookbacks)}, prior_trials=0, **QUICK)
    built = [Trend(n) if code is Trend else Signal(trend, {"lookback": n}) for n in lookbacks]
    sharpes = [sharpe_of(strategy, TRENDING) for strategy in built]
    assert report.params == {"lookback": lookbacks[np.argmax(sharpes)]}
    assert list(report.search["sharpe"]) == pytest.approx(sharpes, abs=1e-3)
    assert report.result.metrics.sharpe == max(sharpes)
    facts = report.check("selection").evidence
    assert (facts["n_trials"], facts["method"], report.verdict.passed) == (3, "spa", True)


def test_the_best_of_many_noises_does_not_pass_as_one_try_would():
    bars, grid = random_walk(600, seed=3), {"seed": range(60)}
    report = verify_grid(coins, bars, grid, prior_trials=0, n_seeds=1, max_calls=10, **FREE)
    alone = verify_strategy(
        coins, bars, params=report.params, n_trials=1, n_seeds=1, max_calls=10, **FREE
    )
    assert (alone.verdict.passed, report.verdict) == (True, "NEEDS_MORE_EVIDENCE")

    with_other_seeds = verify_strategy(
        coins, bars, params=report.params, n_trials=1, max_calls=10, **FREE
    )
    assert with_other_seeds.check("selection").evidence["method"] == "seeds"
    assert with_other_seeds.verdict == "NEEDS_MORE_EVIDENCE"
    seeds = with_other_seeds.check("seeds")
    assert (seeds.status, len(set(seeds.evidence["sharpes"]))) == ("warn", 11)


def test_variants_that_crash_and_earlier_trials_still_count():
    grid = {"lookback": [-2, -1, 0, 20, 20]}
    report = verify_grid(trend, TRENDING.iloc[:300], grid, prior_trials=10, **QUICK)
    assert report.params == {"lookback": 20}
    assert report.search["error"].str.contains("too short").sum() == 3
    facts = report.check("selection").evidence
    assert facts["confidence"] <= facts["probabilistic_sharpe"] ** 14
    assert report.check("trial_count").evidence["n_trials"] == 14


def test_a_grid_that_always_crashes_is_rejected_with_the_cause():
    report = verify_grid(trend, NOISE, {"lookback": [-1, 0]}, **QUICK)
    assert report.verdict == "REJECT"
    assert "too short" in report.check("completion").summary


def test_a_leaking_winner_is_probed_and_rejected():
    def moved(df, by):
        return df["close"].shift(by) > df["close"]

    report = verify_grid(moved, NOISE, [{"by": 2}, {"by": -2}], **QUICK)
    assert (report.params, report.check("causality").status) == ({"by": -2}, "fail")


def test_undeclared_earlier_trials_warn():
    report = verify_grid(trend, NOISE, {"lookback": [5, 10]}, **QUICK)
    assert report.check("trial_count").status == "warn"


def test_the_search_does_not_see_the_holdout():
    def side(df, sign):
        return np.full(len(df), sign / 2)

    falls, rises = random_walk(300, seed=1, drift=-0.003), random_walk(400, seed=2, drift=0.008)
    prices = ["open", "high", "low", "close"]
    rises[prices] *= falls["close"].iloc[-1] / rises["open"][300]
    bars = pd.concat([falls, rises.iloc[300:]], ignore_index=True)
    bars.loc[300:, prices] = bars.loc[300:, prices].mul(np.linspace(1, 4, 100), axis=0)
    assert verify_grid(side, bars, {"sign": [1, -1]}, **QUICK).params == {"sign": 1}
    for holdout in (100, 0.25, bars["timestamp"][300], str(bars["timestamp"][300].date()), "140d"):
        report = verify_grid(side, bars, {"sign": [1, -1]}, holdout=holdout, **QUICK)
        assert (report.params, report.check("holdout").status) == ({"sign": -1}, "fail")
        assert report.check("holdout").evidence["start"] == "2016-02-29"


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"lookback": 5}, {}, "needs a list"),
        ({"lookback": []}, {}, "no value"),
        ([5, 10], {}, "list of parameter sets"),
        ({"lookbak": [5, 10]}, {}, "lookbak"),
        ({"lookback": [5]}, {"params": {"lookback": 3}}, "both in the grid"),
        ({"lookback": [5]}, {"holdout": 599}, "too few bars before it"),
        ({"lookback": [5]}, {"holdout": "2090-01-01"}, "too few bars in it"),
        ({"lookback": [5]}, {"holdout": 1.5}, "between 0 and 1"),
        ({"lookback": [5]}, {"prior_trials": -1}, "prior_trials"),
        ({"lookback": [5]}, {"n_trials": 3}, "prior_trials"),
    ],
    ids=str,
)
def test_a_search_that_makes_no_sense_is_refused(grid, options, message):
    with pytest.raises(UsageError, match=message):
        verify_grid(trend, NOISE, grid, **QUICK, **options)


def test_a_finished_run_is_held_to_claims_and_to_other_seeds():
    result = Engine(NOISE, Signal(coins, {"seed": 4}), initial_cash=10_000, **COSTS).run()
    report = verify_run(result, claims={"sharpe": 5}, n_seeds=3, max_calls=10)
    assert report.check("claims").status == "fail"
    assert len(set(report.check("seeds").evidence["sharpes"])) == 3


def test_another_engines_curve_is_judged_with_look_ahead_unchecked():
    own = verify_strategy(trend, TRENDING, n_trials=3, **QUICK)
    equity, market = own.result.equity, TRENDING.set_index("timestamp")["close"]
    by_equity = verify_equity(equity, baseline=market, n_trials=3)
    by_returns = verify_returns(equity.pct_change(), baseline=market.pct_change(), n_trials=3)
    for report in (by_equity, by_returns):
        assert report.verdict == "NEEDS_MORE_EVIDENCE"
        assert {c.status for c in report.checks if c.category == "lookahead"} == {"skip"}
        assert report.check("selection").status == report.check("net_profit").status == "pass"
        assert report.check("selection").evidence["beta"] == pytest.approx(
            equity.pct_change().cov(market.pct_change()) / market.pct_change().var()
        )
    assert verify_equity(equity, claims={"total_return": 99}).check("claims").status == "fail"
    assert verify_equity(1 / equity).verdict == "REJECT"


DAYS = pd.bdate_range("2024-01-01", periods=4)


@pytest.mark.parametrize(
    ("judge", "curve", "message"),
    [
        (verify_equity, [1, 2, 3], "must be a pandas Series"),
        (verify_equity, pd.Series([1.0, 2, 3]), "DatetimeIndex"),
        (verify_equity, pd.Series([1, None, 2, 3], DAYS), "no finite value on 2024-01-02"),
        (verify_equity, pd.Series([0, 5, -2, 3], DAYS), "add the starting cash"),
        (verify_equity, pd.Series([1, 2, 3], DAYS[[0, 1, 1]]), "a second value on 2024-01-02"),
        (verify_returns, pd.Series([1.5, -2.0, 0.3, 0.1], DAYS), "Divide percentages by 100"),
        (verify_returns, pd.Series([100, 101, 99, 102], DAYS), "verify_equity"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_curve_that_cannot_be_read_is_refused(judge, curve, message):
    with pytest.raises(DataError, match=message):
        judge(curve)


def test_idle_cash_under_a_negative_rate_is_not_skill():
    def confidence(rate):
        report = verify_strategy(lambda df: trend(df) / 100, NOISE, risk_free=rate, **QUICK)
        return report.check("selection").evidence["confidence"]

    assert confidence(0.005) < confidence(-0.005) == pytest.approx(confidence(0))


def test_drift_does_not_pass_for_want_of_a_baseline():
    bars = RISING.assign(symbol=["STRAY"] + ["AAA"] * (len(RISING) - 1))
    report = verify_strategy(lambda df: df["symbol"] == "AAA", bars, n_trials=1, **QUICK)
    assert (report.check("selection").status, report.verdict) == ("fail", "NEEDS_MORE_EVIDENCE")
    named = verify_strategy(lambda df: df["symbol"] == "AAA", bars, baseline="STRAY", **QUICK)
    assert named.check("selection").status == "skip"


def test_the_drift_of_symbols_that_list_later_is_the_markets():
    quiet = random_walk(900, seed=9, volatility=0.001).assign(symbol="BOND")
    stocks = [random_walk(900, seed=n, drift=0.002)[5:].assign(symbol=f"S{n}") for n in range(3)]
    report = verify_strategy(
        lambda df: pd.Series(0.25, df.index),
        pd.concat([quiet, *stocks], ignore_index=True),
        rebalance=5,
        n_trials=1,
        **QUICK,
    )
    assert report.check("probabilistic_sharpe").status == "pass"
    assert report.check("selection").status == "fail"


def test_variants_that_come_to_the_same_do_not_hide_earlier_trials(tmp_path):
    class Padded(Trend):
        def __init__(self, lookback, unused):
            super().__init__(lookback)

    terms = {"journal": tmp_path / "trials.db", **QUICK}
    verify_grid(trend, NOISE.iloc[:100], {"lookback": [2, 3]}, **terms)
    report = verify_grid(Padded, NOISE.iloc[:100], {"lookback": [9], "unused": range(4)}, **terms)
    assert report.check("selection").evidence["n_trials"] == 2 + 4


def test_a_parameter_may_share_its_name_with_a_figure():
    report = verify_grid(lambda df, sharpe: trend(df, sharpe), NOISE, {"sharpe": [5, 9]}, **QUICK)
    assert list(report.search) == ["sharpe (parameter)", "sharpe", "total_return", "error"]


MARKET = RISING.set_index("timestamp")["close"]
MOVES = MARKET.pct_change().dropna()
MONTHS = (1 + MOVES).groupby(MOVES.index.to_period("M")).prod() - 1


@pytest.mark.parametrize(
    ("judge", "curve", "baseline"),
    [
        (verify_equity, MARKET.iloc[5:-5], MARKET.shift(16, freq="h")),
        (verify_equity, MARKET.asfreq("D", method="ffill"), MARKET),
        (verify_equity, MARKET.tz_localize("Asia/Tokyo"), MARKET.tz_localize("UTC")),
        (verify_equity, MARKET.tz_localize("America/New_York"), MARKET.tz_localize("UTC")),
        (verify_returns, MONTHS, MOVES),
        (verify_returns, MARKET.pct_change().fillna(0), MOVES),
    ],
    ids=["closes at four", "weekends", "east", "west", "months beside days", "a first zero"],
)
def test_a_curve_that_is_the_market_is_known_however_the_two_are_dated(judge, curve, baseline):
    check = judge(curve, baseline=baseline).check("selection")
    assert check.status == "fail"
    assert check.evidence["beta"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("judge", "curve", "baseline", "message"),
    [
        (verify_equity, MARKET.iloc[:801], MARKET.iloc[::5], "only 20% of the curve's times"),
        (verify_equity, MARKET, MARKET.iloc[:-9], "must have a value from"),
        (verify_equity, MARKET.iloc[1:], MOVES, "use verify_returns"),
        (verify_returns, MOVES, MOVES.iloc[200:], "must have a value from"),
        (verify_returns, MOVES, MOVES.tz_localize("UTC"), "time zone"),
    ],
    ids=["coarser", "ends early", "returns", "starts late", "one zone"],
)
def test_a_baseline_that_does_not_match_the_curve_is_refused(judge, curve, baseline, message):
    with pytest.raises(DataError, match=message):
        judge(curve, baseline=baseline)


def test_a_curve_that_is_ruined_before_its_end_is_rejected():
    assert verify_returns(pd.Series([0.1, -1, 0, 0], DAYS)).verdict == "REJECT"
    assert verify_equity(pd.Series([5, 6, 0, 0], DAYS)).verdict == "REJECT"


def test_a_holdout_that_is_weak_after_assumed_looks_asks_for_the_count():
    bars = TRENDING[:400]
    assumed, declared = (
        verify_strategy(trend, bars, holdout=60, n_trials=count, **QUICK).check("holdout")
        for count in (None, 1000)
    )
    assert (assumed.status, declared.status) == ("warn", "warn")
    assert "n_trials=" in assumed.fix
    assert "longer window" in declared.fix
