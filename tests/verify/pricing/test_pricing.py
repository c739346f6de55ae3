from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from backtester import (
    BpsCommission,
    Dividend,
    FixedBpsSlippage,
    OrderEvent,
    Shorting,
    Signal,
    Split,
)
from backtester.data.synthetic import bars_of, planted_trend
from helpers import COSTS, buy, day, engine, market, sell, target
from verify import verify_strategy
from verify.assumptions.vouching import Vouched
from verify.checks import costs, economics
from verify.checks.evidence import Evidence
from verify.pricing.fills import Fills
from verify.pricing.inside_bars import plausible_range
from verify.pricing.replay import replay
from verify.pricing.terms import PricingTerms
from verify.quality.bars import Bars
from verify.subjects.options import ProbeSettings
from verify.verification.pricing import price_faults

PRICES = ["open", "high", "low", "close"]
RISING = market(AAA=[100, 100, 104, 110, 110])
ROUND_TRIP = {0: [buy(50)], 2: [sell(50)]}


def seen(bars, strategy, vouch=None, **options):
    result = engine(bars, Signal(strategy) if callable(strategy) else strategy, **options).run()
    return Evidence(result.inputs.data, ProbeSettings(), vouched=Vouched.of(vouch), result=result)


def priced(bars, strategy, **options):
    return of(seen(bars, strategy, **options))


def of(evidence):
    return price_faults(evidence, has_orders=True)


def names(found):
    return [fault.name for fault in found.faults] if found else []


def profit(curve):
    return pytest.approx(curve.equity[-1] - curve.equity[0], abs=1e-6)


def replayed(evidence, **terms):
    result, data = evidence.result, evidence.data
    fills = Fills.of(result, data)
    return replay(fills, evidence.curve.equity, data, result.settings, PricingTerms(**terms))


def alpha_t(curve, market):
    own = curve.excess - np.polyfit(market.excess, curve.excess, 1)[0] * market.excess
    return own.mean() / own.std() * len(own) ** 0.5


def scores(evidence):
    found = of(evidence)
    return alpha_t(evidence.curve, evidence.market), alpha_t(found.curve, found.market)


def calm(changes, count=60):
    """Even bars are at 100 and odd ones at 101, but for the changes."""
    return [changes.get(number, 100 + number % 2) for number in range(count)]


def walk(seed, count=1000, volatility=0.01, fat=False, drift=0.0):
    """Weekday bars of a random walk, with the highs and lows of a Brownian bridge."""
    rng = np.random.default_rng(seed)
    scale = volatility * (np.sqrt(2 / rng.chisquare(4, count)) if fat else np.ones(count))
    night, body = 0.3 * scale * rng.normal(size=count), scale * rng.normal(size=count) + drift
    close = np.cumsum(night + body)
    up, down = np.sqrt(body**2 - 2 * scale**2 * np.log(rng.random((2, count))))
    logs = close - body, close + (up - body) / 2, close - (down + body) / 2, close
    times = pd.bdate_range("2012-01-02", periods=count)
    return pd.DataFrame(
        {"timestamp": times, **dict(zip(PRICES, 100 * np.exp(logs), strict=True)), "volume": 1e7}
    )


def with_spread(bars, bps, seed=0):
    half, sides = bps / 20_000, np.random.default_rng(seed).choice([-1, 1], (2, len(bars)))
    factors = 1 + half * sides[0], 1 + half, 1 - half, 1 + half * sides[1]
    return bars.assign(**{name: bars[name] * by for name, by in zip(PRICES, factors, strict=True)})


def without_wicks(bars):
    ends = bars[["open", "close"]]
    return bars.assign(high=ends.max(axis=1), low=ends.min(axis=1))


def trend(df):
    return df["close"] > df["close"].shift(20)


def alternate(df):
    return np.arange(len(df)) % 2


class Resting:
    """Rests a purchase for a day at a distance from the close, and sells it at the next open."""

    def __init__(self, kind, distance, bars=None):
        self.kind, self.distance, self.bars = kind, distance, bars

    def on_market_event(self, event, data):
        if held := data.account.positions.get("ASSET"):
            yield OrderEvent(event.timestamp, "ASSET", "sell", held)
        elif self.bars is None or self.bars[data.count("ASSET") % len(self.bars)]:
            close = data.array("ASSET", 1)[-1]
            level = {self.kind: round(close * (1 + self.distance), 3), "time_in_force": "day"}
            size = int(0.8 * float(data.account.equity) / close)
            yield OrderEvent(event.timestamp, "ASSET", "buy", size, **level)


# Replaying


def test_with_no_fault_the_replay_is_the_run():
    bars = market(AAA=[100, 100, 104, 55, 57, 60, 58], BBB=[20, 21, 19, 18, None, 22, 23])
    plan = {0: [target(AAA=0.6, BBB=-0.3)], 3: [target(AAA=-0.2, BBB=0.7)], 5: [buy(3)]}
    actions = [Split(day(3), "AAA", 2), Dividend(day(2), "BBB", 1)]
    options = {"shorting": Shorting(300, 2), "risk_free": 0.05, "fractional": True, **COSTS}
    evidence = seen(bars, plan, actions=actions, **options)
    assert replayed(evidence).equity == pytest.approx(evidence.curve.equity, rel=1e-12)


def test_a_purchase_that_no_longer_fits_is_cut_and_its_sale_follows():
    found = priced(RISING, {0: [buy(100)], 2: [sell(100)]}, vouch={"spread": 200})
    # All 10,000 buy 10,000 / 101 shares, which are sold at 110 x 0.99.
    assert profit(found.curve) == 10_000 / 101 * 108.9 - 10_000


def test_a_denied_entry_leaves_nothing_to_sell_even_if_shorts_are_allowed():
    evidence = seen(RISING, ROUND_TRIP, shorting=Shorting(0, 1))
    assert replayed(evidence, denied={0}).equity.tolist() == [10_000] * 5


def test_a_denied_addition_leaves_the_rest_of_the_position():
    evidence = seen(market(AAA=[100, 100, 100, 110]), {0: [buy(30)], 1: [buy(10)], 2: [sell(40)]})
    assert profit(replayed(evidence, denied={1})) == 30 * 10


def test_a_denied_exit_waits_for_the_close():
    bars = market(AAA=[100, 100, (100, 120, 100, 103), 90])
    evidence = seen(bars, {0: [buy(10, take_profit=115)]})
    assert profit(replayed(evidence, denied={1})) == 10 * 3


def test_a_run_with_no_fills_or_no_result_has_nothing_to_price():
    assert priced(RISING, {}) is None
    assert of(replace(seen(RISING, ROUND_TRIP), result=None)) is None


def test_faults_are_priced_alone_and_together():
    bars = market(volume=300, AAA=[100, 100, 110, 110, 110])
    found = priced(bars, {0: [buy(50)]}, vouch={"spread": 200})
    assert names(found) == ["spread", "volume"]
    assert profit(found.faults[0].curve) == 50 * (110 - 101)
    # 30 shares fit the first bar. On the next, half of the equity at the last close is wanted.
    assert profit(found.faults[1].curve) == 30 * (110 - 100)
    assert profit(found.curve) == 30 * (110 - 101) - (9_970 / 2 / 110 - 30) * 1.1


# The spread


def test_a_vouched_spread_raises_slippage_to_half_of_it():
    options = {"fees": BpsCommission(10), "slippage": FixedBpsSlippage(5)}
    found = priced(RISING, ROUND_TRIP, vouch={"spread": 100}, **options)
    # 50 shares at 100.5 and 109.45. Commission is 0.1% of 5,002.5 and of 5,497.25.
    assert profit(found.curve) == 50 * (109.45 - 100.5) - 5.0025 - 5.49725
    assert found.faults[0].how == "paying half of a spread of 100 bps on each fill"
    assert found.market.equity.tolist() == seen(RISING, {}, **options).market.equity.tolist()


def test_a_resting_limit_pays_no_spread():
    bars = market(AAA=[100, (100, 100, 98, 100), 104, 110, 110])
    found = priced(bars, {0: [buy(50, limit=99)], 2: [sell(50)]}, vouch={"spread": 200})
    assert profit(found.curve) == 50 * (108.9 - 99)


def test_a_spread_in_the_bars_is_charged():
    bars = with_spread(walk(1), 80)
    found = priced(bars, alternate, **COSTS)
    rerun = seen(bars, alternate, fees=COSTS["fees"], slippage=FixedBpsSlippage(40))
    assert names(found) == ["spread"]
    assert found.curve.returns.mean() == pytest.approx(rerun.curve.returns.mean(), abs=3e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"slippage": FixedBpsSlippage(40)},
        {"fees": BpsCommission(40)},
        {"vouch": "spread"},
        {"vouch": {"spread": 12}, **COSTS},
    ],
)
def test_a_spread_that_is_paid_or_vouched_for_is_not_charged(options):
    evidence = seen(with_spread(walk(1), 80), trend, **options)
    assert of(evidence) is None
    assert costs.spread(evidence).status == "pass"


def test_the_check_warns_of_a_vouched_spread_that_is_not_paid():
    check = costs.spread(seen(RISING, ROUND_TRIP, vouch={"spread": 30}, **COSTS))
    assert (check.status, check.fix) == ("warn", "Run it again with slippage=FixedBpsSlippage(15).")


def test_only_the_symbols_with_a_spread_pay_it():
    bars = pd.concat([with_spread(walk(1), 80).assign(symbol="W"), walk(2).assign(symbol="T")])
    assert priced(bars, lambda df: (df.symbol == "T") * 0.5, **COSTS) is None
    (fault,) = priced(bars, lambda df: df.close * 0 + 0.5, **COSTS).faults
    assert fault.how.endswith("in 1 of 2 symbols")


def test_a_true_reversal_is_no_spread():
    drift, bars = np.zeros(2000), walk(3, 2000)
    moves = np.log(bars.close).diff().fillna(0).to_numpy()
    for bar in range(1, 2000):
        drift[bar] = -0.15 * (moves[bar - 1] + drift[bar - 1])
    assert priced(walk(3, 2000, drift=drift), lambda df: df.close.diff() < 0) is None


# Volume


def test_what_the_volume_holds_back_trades_at_later_opens():
    bars = market(volume=1000, AAA=[10, 10, 10, 10, 20, 15, 10])
    bars.loc[1:3, "volume"] = 10_000
    found = priced(bars, {0: [buy(250)], 3: [sell(250)]})
    # 100 shares a bar are sold, at 20 and 15, and the last 50 at 10.
    assert profit(found.curve) == 100 * 10 + 100 * 5


@pytest.mark.parametrize("volume", [500, 0, np.nan])
def test_orders_that_fit_or_whose_volume_is_unknown_are_left_alone(volume):
    assert priced(RISING.assign(volume=volume), ROUND_TRIP) is None


def test_a_purchase_waits_for_the_cash_of_a_sale_that_is_held_back():
    bars = market(AAA=[100] * 6, BBB=[100, 100, 100, 110, 110, 110])
    bars.loc[2:5, "volume"] = 500
    found = priced(bars, {0: [target(AAA=1)], 1: [target(BBB=1)]})
    assert profit(found.curve) == 50 * 10  # only half had been switched when BBB rose


# Copied opens


def copied(bars):
    return without_wicks(bars.assign(open=bars.close.shift().fillna(100)))


def stepping(count=60):
    """Closes of 100, 101, 102 and so on, on weekdays."""
    closes = 100.0 + np.arange(count)
    return copied(walk(0, count).assign(close=closes))


def between(start, stop, weight=1):
    return lambda df: weight * ((df.index >= start) & (df.index < stop))


def test_a_copied_open_is_filled_at_the_close():
    bars = stepping()
    bars.loc[31:, "close"] -= 2  # the sale's bar falls from 130 to 129
    found = priced(copied(bars), between(20, 30))
    # As run, it buys at 120 and sells at 130.
    assert names(found) == ["copied opens"]
    assert profit(found.curve) == 10_000 * (129 / 121 - 1)


def test_a_fault_that_would_flatter_is_left_out():
    bars = stepping()
    bars.loc[21, "close"] = 119.5  # it would buy lower than at 120, and sell higher than at 130
    assert priced(copied(bars), between(20, 30)) is None


def test_a_market_that_never_shuts_keeps_its_opens():
    bars = copied(planted_trend(400, seed=3, edge=0.004))
    assert priced(bars.assign(timestamp=pd.date_range("2020", periods=400)), trend) is None


# Inside a bar


def test_a_wick_is_cut_to_the_median_of_a_random_walk():
    close = np.ones(50)
    open_ = np.exp(np.resize([0.01, -0.01], 50))
    high, low = np.maximum(open_, close), np.minimum(open_, close)
    low[10] = np.exp(-0.05)  # exp(-2 x 0.06 x 0.05 / 0.0001) is about 1e-26
    lowest, highest = plausible_range(Bars(np.arange(50), None, open_, high, low, close, close))
    # b (b + 0.01) = 0.0001 x ln 2 / 2 has the root b = 0.0027238.
    assert lowest[10] == pytest.approx(-0.0027238, abs=1e-7)
    assert np.isinf(np.delete(lowest, 10)).all()
    assert np.isinf(highest).all()


def test_fills_on_phantom_wicks_are_denied():
    bars = walk(4, 600, volatility=0.005)
    bars.loc[10::20, "low"] *= 0.975
    evidence = seen(bars, Resting("limit", -0.022))
    found = of(evidence)
    assert evidence.curve.total_return > 0.4
    assert names(found) == ["wicks"]
    assert set(found.curve.equity) == {10_000}


def test_stops_are_charged_just_what_they_gained_inside_the_bar():
    # Each stop, at 101, is triggered by a bar that closes at 102 or is missed by one that falls.
    rises, falls = (100, 105, 100, 102), (100, 100, 98, 98)
    bars = market(AAA=[100, rises, 102, falls, 100] * 6)
    entry = [buy(10, stop=101, time_in_force="day")]
    steps = {0: entry, 1: [sell(10)], 2: [buy(10, stop=103, time_in_force="day")]}
    found = priced(bars, {5 * n + step: steps[step] for n in range(6) for step in steps})
    assert found.faults[0].how.startswith("filling stops 25% of the way")  # from 101 to 105
    assert profit(found.curve) == 0


def test_a_breakout_on_bars_without_wicks_loses_its_edge():
    as_run, as_priced = scores(seen(without_wicks(walk(5)), Resting("stop", 0.005)))
    assert as_priced < 1.645 < 5 < as_run


@pytest.mark.parametrize(("kind", "distance"), [("limit", -0.004), ("stop", 0.004)])
def test_resting_orders_that_forecast_their_bar_keep_their_edge(kind, distance):
    good = np.random.default_rng(6).random(1000) < 0.4
    evidence = seen(walk(6, drift=0.006 * good - 0.002), Resting(kind, distance, good))
    assert alpha_t(evidence.curve, evidence.market) > 2
    assert of(evidence) is None


# Dividends


def paying(bars, ex_dates, rate=0.02):
    return bars.assign(**{name: bars[name] * (1 - rate) ** ex_dates.cumsum() for name in PRICES})


def dodging(ex_dates, weight=0):
    return lambda df: np.where(np.append(ex_dates[2:], [False, False]), weight, 1)


def third_fridays(bars):
    dates = bars.timestamp.dt
    return ((dates.month % 3 == 0) & (dates.day_of_week == 4) & dates.day.between(15, 21)).values


def scattered(count, low, high):
    steps = np.random.default_rng(0).integers(low, high, count)
    return np.isin(np.arange(count), steps.cumsum())


def flat_payer():
    """Moves 0.1% up and down by turns within each day, and drops 1% on each month's first night."""
    bars = walk(0, 400)
    closes = 100 + np.arange(400) % 2 / 10
    opens = np.append(100, closes[:-1]) * np.resize([1, 1.0001, 0.9999], 400)
    ex_dates = (bars.timestamp.dt.month.diff().fillna(0) != 0).to_numpy()
    return paying(without_wicks(bars.assign(open=opens, close=closes)), ex_dates, 0.01), ex_dates


def test_dividends_are_paid_to_the_baseline_and_charged_to_a_short():
    bars, ex_dates = flat_payer()
    evidence = seen(bars, lambda df: df.close * 0 - 1, "spread", shorting=Shorting(0, 1))
    found = of(evidence)
    # 18 drops of 1% take the price down by 16.5%, and paying them gives that back.
    assert evidence.curve.total_return == pytest.approx(0.165, abs=0.002)
    assert evidence.market.total_return == pytest.approx(-0.165, abs=0.002)
    assert (ex_dates.sum(), names(found)) == (18, ["dividends"])
    assert found.curve.total_return == pytest.approx(0, abs=0.002)
    assert found.market.total_return == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize(
    ("ex_dates", "rate", "weight"),
    [
        (third_fridays(walk(0, 1500)), 0.012, 0),
        (scattered(1500, 30, 80), 0.008, -1),
        (scattered(1500, 1, 80), 0.02, 0),
    ],
    ids=["quarterly", "uneven and small", "at random and large"],
)
def test_dodging_ex_dates_is_no_edge(ex_dates, rate, weight):
    as_run, as_priced = scores(
        seen(paying(walk(7, 1500), ex_dates, rate), dodging(ex_dates, weight))
    )
    assert as_priced < 1.645 < as_run


def test_stated_dividends_are_not_paid_twice():
    bars, ex_dates = flat_payer()
    amounts = bars.close.shift() * 0.01
    stated = [Dividend(bars.timestamp[n], "ASSET", amounts[n]) for n in np.flatnonzero(ex_dates)]
    assert priced(bars, lambda df: df.close * 0 - 1, actions=stated, vouch="spread") is None


def test_a_real_fall_by_day_on_the_calendar_is_no_dividend():
    days = third_fridays(walk(0, 1500))
    bars = paying(walk(7, 1500, drift=-0.02 * days), days, 0.005)
    assert priced(bars, dodging(days)) is None


def test_a_market_of_equal_parts_is_paid_too():
    payer, _ = flat_payer()
    late = payer.assign(symbol="LATE")[1:]
    bars = pd.concat([payer.assign(symbol="FIRST"), late], ignore_index=True)
    evidence = seen(bars, lambda df: (df.symbol == "LATE") * -1, "spread")
    assert evidence.market is not evidence.baseline
    assert of(evidence).market.total_return == pytest.approx(0, abs=0.002)


# What the checks of data quality warn of


def test_a_fill_on_a_bad_tick_is_moved_to_the_close():
    bars = market(AAA=calm({30: (100, 100, 70, 100)}))
    found = priced(bars, {29: [buy(10, limit=80)], 30: [sell(10)]})
    assert (names(found), profit(found.curve)) == (["bad ticks"], 10 * (101 - 100))


def test_a_fill_at_a_frozen_quote_is_moved_to_the_next_fresh_price():
    bars = market(AAA=calm(dict.fromkeys(range(30, 38), 100) | {38: 103, 39: 104}))
    found = priced(bars, {35: [buy(10)], 38: [sell(10)]})
    assert (names(found), profit(found.curve)) == (["stale quotes"], 10 * (104 - 103))


def test_a_fill_outside_the_stated_range_is_moved_to_its_edge():
    bars = market(AAA=calm({30: (99.9, 101, 100, 100)}, 400))
    found = priced(bars, {29: [buy(10)], 30: [sell(10)]}, vouch="spread")
    assert (names(found), profit(found.curve)) == (["widened ranges"], 10 * (101 - 100))


def test_an_unstated_split_is_booked_for_the_run_and_the_market():
    bars = market(AAA=calm({}, 30) + [5 * price for price in calm({}, 30)])
    found = priced(bars, {27: [buy(10)], 32: [sell(10)]})
    # 10 shares at 100 become 2, which are sold at 505. Buy-and-hold pays 101 and ends at 505 / 5.
    assert (names(found), profit(found.curve), profit(found.market)) == (["splits"], 10, 0)


def test_nothing_is_earned_across_a_hole():
    bars = market(AAA=calm({}, 30) + [None] * 20 + [110, 111, 110, 111])
    found = priced(bars, {27: [buy(10)], 50: [sell(10)]})
    # The 1,010 held into the hole come out as 1,010, and gain 1 in 110.
    assert (names(found), profit(found.curve)) == (["gaps"], 1010 * 111 / 110 - 1000)


def test_a_failed_firm_loses_more_than_its_last_close():
    bars = market(AAA=[100, 80, 60, 40, 44], BBB=calm({}, 12))
    found = priced(bars, {2: [buy(10)]})
    assert (names(found), profit(found.curve)) == (["delistings"], 10 * (0.7 * 44 - 40))


def universe(count, bars, changed):
    tables = [walk(seed, bars, 0.002).assign(symbol=f"S{seed}") for seed in range(count)]
    tables[0][PRICES] = tables[0][PRICES].mul(changed, axis=0)
    return pd.concat(tables, ignore_index=True)


def test_profit_from_fallen_survivors_is_not_earned():
    bars = universe(10, 700, np.interp(np.arange(700), [0, 300, 700], [1, 0.4, 1]))
    found = priced(bars, lambda df: (df.symbol == "S0") & (df.index >= 300))
    assert (names(found), profit(found.curve)) == (["survivors"], 0)
    assert priced(bars, lambda df: df.symbol == "S1") is None


def test_profit_from_low_adjusted_prices_is_not_earned():
    bars = universe(5, 100, np.linspace(0.1, 0.2, 100))
    recent = bars.timestamp > "2012-03-01"
    bars.loc[recent, PRICES] = bars.loc[recent, PRICES].round(2)
    found = priced(bars, lambda df: df.close < 50)
    assert (names(found), profit(found.curve)) == (["adjusted prices"], 0)


@pytest.mark.parametrize("fat", [False, True])
def test_clean_markets_are_left_alone(fat):
    assert [names(priced(walk(seed, fat=fat), trend, **COSTS)) for seed in range(10)] == [[]] * 10


# The interest rate

BILLS = walk(8, volatility=0.0005, drift=0.0002)


def test_profit_in_a_calm_market_earns_no_pass_without_a_rate():
    check = economics.risk_free(seen(BILLS, trend))
    assert (check.status, check.ceiling) == ("skip", "NEEDS_MORE_EVIDENCE")
    assert check.fix.startswith("Pass risk_free=")


def test_bills_beside_shares_are_no_edge_either():
    bars = pd.concat([BILLS.assign(symbol="BILLS"), walk(9, drift=0.002).assign(symbol="SHARES")])
    evidence = seen(bars, lambda df: np.where(df.symbol == "BILLS", 0.7, 0.3))
    assert economics.risk_free(evidence).ceiling == "NEEDS_MORE_EVIDENCE"


@pytest.mark.parametrize(
    ("bars", "rate"),
    [
        (BILLS, 0),
        (BILLS, 0.03),
        (planted_trend(600, seed=3, edge=0.004), None),
        # Four days' interest is nothing beside four days' risk.
        (
            walk(8, 100, 0.0003, drift=0.0002).assign(
                timestamp=pd.date_range("2024", periods=100, freq="h")
            ),
            None,
        ),
    ],
)
def test_a_given_rate_or_an_ordinary_market_passes(bars, rate):
    assert economics.risk_free(seen(bars, trend, risk_free=rate)).status == "pass"


def echoing(echo):
    shocks = pd.Series(np.random.default_rng(0).normal(0, 0.01, 1000))
    moves = shocks.ewm(alpha=1 - echo, adjust=False).mean().to_numpy()
    return bars_of(moves, 0.005, np.random.default_rng(1))


def test_momentum_in_smoothed_marks_is_priced_away_and_a_traded_markets_is_not():
    def follow(df):
        return 0.9 * np.sign(df["close"].diff())

    found = priced(echoing(0.5), follow)
    assert names(found) == ["smoothed marks"]
    # It earns a Sharpe ratio of about 6 on the marks. Three standard errors are 1.5.
    assert found.curve.sharpe < 1.5
    assert priced(echoing(0.2), follow) is None


@pytest.mark.parametrize(("overnight", "faults"), [(0.02, ["rolls"]), (0, [])])
def test_a_regular_overnight_jump_is_a_roll_and_the_same_gain_by_day_is_an_edge(overnight, faults):
    bars = planted_trend(1000, edge=0)
    is_roll = bars["timestamp"].dt.month.diff().fillna(0) != 0
    level = 1.02 ** is_roll.cumsum()
    bars[["high", "close"]] = bars[["high", "close"]].mul(level, axis=0)
    at_open = level if overnight else level.shift(fill_value=1)
    bars[["open", "low"]] = bars[["open", "low"]].mul(at_open, axis=0)

    def around_the_turn(df):
        return 0.9 * ((df["timestamp"].dt.day >= 25) | (df["timestamp"].dt.day <= 3))

    assert names(priced(bars, around_the_turn)) == faults


@pytest.mark.parametrize(("bps", "status"), [(20, "pass"), (1100, "fail")])
def test_an_edge_survives_a_fault_only_if_it_keeps_most_of_its_growth(bps, status):
    def follow(df):
        return 0.9 * (df["close"] > df["close"].shift(20))

    bars, terms = planted_trend(1500, edge=0.003), {"n_trials": 1, "max_calls": 10, **COSTS}
    check = verify_strategy(follow, bars, vouch={"spread": bps}, **terms).check("priced")
    as_run, as_priced = (np.log1p(run["total_return"]) for run in check.evidence["runs"])
    assert check.evidence["runs"][1]["confidence"] > 0.95
    assert (check.status, as_priced > as_run / 2) == (status, status == "pass")


@pytest.mark.parametrize(
    "terms",
    [
        {"half_spreads": {0: 0.002}},
        {"volume_cap": 2e-5},  # an order takes several bars
        {"carried": {(50, 0): 1.1}, "left": {(130, 0): 0.7}, "rolled": frozenset({(170, 0)})},
        {"carried": {(90, 0): 2.05}},  # the short doubles, and ruin follows on a later bar
    ],
    ids=["spread", "volume", "actions", "ruin"],
)
def test_jumping_over_idle_bars_gives_the_curve_of_playing_them_all(terms, monkeypatch):
    bars = bars_of(np.full(240, 0.002), 0.001, np.random.default_rng(0))
    evidence = seen(
        bars, lambda df: np.repeat([0.9, -0.9, 0.5], 80), shorting=Shorting(300, 1), risk_free=0.02
    )
    jumped = replayed(evidence, **terms)
    monkeypatch.setattr("verify.pricing.replay._Replay.idle_bars", lambda self: 0)
    assert jumped.equity.tolist() == replayed(evidence, **terms).equity.tolist()
    assert jumped.equity[-1] != evidence.curve.equity[-1]
    assert (91 < len(jumped.equity) < 160) == ((90, 0) in terms.get("carried", ()))
