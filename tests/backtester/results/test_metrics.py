import math
import pickle
from decimal import Decimal as D

import pandas as pd
import pytest

from backtester import FlatCommission, Shorting, UsageError
from backtester.results.metrics import periods_per_year
from helpers import buy, day, engine, equities, fills, market, sell


def holding(closes, dates=None, **options):
    """Metrics of an account whose equity is exactly `closes`."""
    frame = market(AAA=[closes[0], (closes[0], closes[1]), *closes[2:]])
    frame = frame.assign(date=pd.to_datetime(dates)) if dates else frame

    class Once:
        def on_market_event(self, event, data):
            return None if data.account.positions else buy(1)(event.timestamp)

    return engine(frame, Once(), cash=closes[0], **options).run().metrics


@pytest.mark.parametrize(
    ("dates", "closes", "cagr"),
    [
        (["2021-01-01", "2022-01-01"], [100, 200], 1),
        (["2020-01-01", "2020-01-02", "2021-01-01"], [100, 90, 200], 1),  # a leap year
        (["2021-03-01", "2023-03-01"], [100, 121], 0.1),
        (["2020-01-01", "2020-07-02"], [100, 110], 0.21),  # 183 of 366 days
    ],
)
def test_cagr_uses_calendar_time(dates, closes, cagr):
    assert holding(closes, dates).cagr == pytest.approx(cagr, abs=1e-12)


def test_the_starting_cash_is_the_first_peak():
    assert holding([100, 90, 75]).max_drawdown == 0.25


@pytest.mark.parametrize(
    ("closes", "days"),
    [
        ([100, 110, 90, 110, 100, 101, 102, 103], 4),
        ([100, 90, 95, 100, 101], 3),
        ([100, 101, 102], 0),
    ],
)
def test_a_drawdown_runs_to_its_recovery_or_to_the_last_bar(closes, days):
    assert holding(closes).max_drawdown_duration == pd.Timedelta(days=days)


def test_volatility_and_sharpe_by_hand():
    # Returns 10%, -10%, 30%: mean 0.1, sample deviation 0.2. Weekly, so 52 a year.
    dates = ["2024-01-05", "2024-01-12", "2024-01-19", "2024-01-26"]
    metrics = holding([1000, 1100, 990, 1287], dates)
    assert metrics.total_return == pytest.approx(0.287)
    assert metrics.volatility == pytest.approx(0.2 * math.sqrt(52))
    assert metrics.sharpe == pytest.approx(0.5 * math.sqrt(52))


def test_sortino_and_calmar_by_hand():
    metrics = engine(market(AAA=[100, 100, 110, 99, 118.8]), {0: [buy(100)]}).run().metrics
    # The returns are 0, 10%, -10% and 20%: a mean of 5%, and a downside of sqrt(0.01 / 4).
    assert metrics.sortino == pytest.approx(0.05 / 0.05 * math.sqrt(252))
    assert metrics.calmar == pytest.approx((1.188 ** (366 / 4) - 1) / 0.1)


def test_turnover_win_rate_and_profit_factor_by_hand():
    plan = {0: [buy(50)], 1: [sell(50)], 2: [buy(10)], 3: [sell(10)], 4: [buy(10)]}
    metrics = engine(market(AAA=[100, 100, 120, 110, 85, 100]), plan).run().metrics
    # One trip makes 1,000 and one loses 250. The last position is still open.
    assert (metrics.win_rate, metrics.profit_factor) == (0.5, 4)
    traded = 5000 / 10_000 + 6000 / 10_000 + 1100 / 11_000 + 850 / 11_000 + 1000 / 10_750
    assert metrics.turnover == pytest.approx(traded / 2 / 5 * 252)


def test_ratios_with_nothing_to_divide_by_are_undefined():
    metrics = engine(market(AAA=[100, 100, 110]), {0: [buy(1)], 1: [sell(1)]}).run().metrics
    assert all(map(math.isnan, (metrics.sortino, metrics.calmar, metrics.profit_factor)))
    assert math.isnan(engine(market(AAA=[1]), {}).run().metrics.turnover)


def test_rolling_sharpe_and_beta_by_hand():
    bars = market(AAA=[100, 100, 110, 132, 132, 132, 145.2])
    rolling = engine(bars, {0: [buy(50)], 3: [sell(50)]}).run().rolling(2)
    # Equity goes 10,000, 10,500 and 11,600, while buy and hold makes 10% and then 20%.
    first, second = 0.05, 1100 / 10_500
    sharpe = (first + second) / 2 / ((second - first) / math.sqrt(2)) * math.sqrt(365)
    assert list(rolling.loc[day(3)]) == pytest.approx([sharpe, (second - first) / 0.1])
    assert rolling.loc[[day(1), day(5)]].isna().all(axis=None)  # too early, and then both flat
    assert rolling.loc[day(6), "beta"] == pytest.approx(0, abs=1e-9)


def test_a_flat_account_has_no_sharpe_ratio():
    assert math.isnan(engine(market(AAA=[1, 2, 3]), {}, risk_free=0.03).run().metrics.sharpe)


def test_a_round_trips_profit_is_net_of_both_fees():
    result = engine(
        market(AAA=[100, 100, 110]), {0: [buy(10)], 1: [sell(10)]}, fees=FlatCommission(3)
    ).run()
    assert result.round_trips.to_dict("records") == [
        {"symbol": "AAA", "direction": "long", "opened": day(1), "closed": day(2), "profit": 94}
        | {"entry_price": 100, "exit_price": 110, "size": 10, "return": 0.094}
        | {"holding_time": pd.Timedelta(days=1)}
    ]


def test_a_flip_shares_its_fee_between_two_round_trips():
    plan = {0: [buy(10)], 1: [sell(30)], 2: [buy(20)]}
    options = {"fees": FlatCommission(3), "shorting": Shorting(0, 1)}
    trips = engine(market(AAA=[100, 100, 110, 105]), plan, **options).run().round_trips
    # 100 - 3 - 1, then 20 x 5 - 2 - 3.
    assert trips[["direction", "profit"]].to_numpy().tolist() == [["long", 96], ["short", 95]]


def stock_session(days, bars=26):
    opens = pd.bdate_range("2022-01-03", periods=days) + pd.Timedelta("09:30:00")
    return pd.DatetimeIndex([o + pd.Timedelta(minutes=15 * n) for o in opens for n in range(bars)])


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.bdate_range("2020-01-01", periods=1000), 252),
        (pd.bdate_range("2020-01-03", periods=4), 252),
        (pd.date_range("2020-01-01", periods=1000), 365),
        (pd.date_range("2020-01-01", periods=10), 365),
        (pd.date_range("2020-01-03", periods=200, freq="W-FRI"), 52),
        (pd.date_range("2020-01-01", periods=30, freq="MS"), 12),
        (stock_session(5), 6552),
        (stock_session(400).tz_localize("America/New_York"), 6552),
        (pd.date_range("2020-01-03 19:00", periods=60, freq="h"), 8760),
        (pd.date_range("2020-01-06", periods=1000, freq="5min"), 105_120),
        (pd.date_range("2020-01-01", periods=25, freq="3D"), 122),
        (pd.date_range("2020-01-01", periods=500, freq="2D"), 182),
    ],
)
def test_bars_per_year_are_inferred(index, expected):
    assert periods_per_year(index) == pytest.approx(expected)


PAIR = market(AAA=[100, 100, 110], BBB=[50, 50, 40])


def test_the_baseline_is_equal_weight_at_the_same_costs():
    baseline = engine(PAIR, {}, fees=FlatCommission(1)).run().baseline
    # Each half pays its own fee, and 4,999 buys 49.99 and 99.98 shares.
    assert fills(baseline) == [(1, "AAA", D("49.99"), 100), (1, "BBB", D("99.98"), 50)]
    assert equities(baseline)[-1] == D("5498.9") + D("3999.2")
    assert baseline.metrics.total_costs == 2


@pytest.mark.parametrize(
    ("choice", "change"), [("BBB", -0.2), ({"AAA": 0.8, "BBB": D("0.1")}, 0.06)]
)
def test_the_baseline_can_be_a_symbol_or_weights(choice, change):
    baseline = engine(PAIR, {}, baseline=choice).run().baseline
    assert baseline.metrics.total_return == pytest.approx(change)


def test_a_named_baseline_is_bought_when_it_lists():
    data = market(AAA=[1, 1, 1, 1], BBB=[None, 50, 50, 60])
    assert fills(engine(data, {}, baseline="BBB").run().baseline) == [(2, "BBB", 200, 50)]


@pytest.mark.parametrize("choice", ["ZZZ", {"AAA": 2}, {"AAA": -1}, {}])
def test_a_bad_baseline_is_refused_before_the_run(choice):
    with pytest.raises(UsageError, match="baseline"):
        engine(PAIR, {}, baseline=choice)


def test_the_baseline_keeps_no_cash_for_a_symbol_that_was_gone_before_the_start():
    data = market(AAA=[1, None, None, None], BBB=[100, 100, 100, 200])
    assert engine(data, {}, warmup=1).run().baseline.metrics.total_return == 1


def test_equal_runs_have_equal_metrics_even_where_a_figure_is_undefined():
    metrics = holding([100, 110, 120])
    copy = pickle.loads(pickle.dumps(metrics))  # its NaN is another object
    assert math.isnan(copy.profit_factor)
    assert {copy} == {metrics}
    assert metrics != holding([100, 110, 121])
