"""Which variables of a script are its position and its profit, and when that position is known."""

import numpy as np
import pandas as pd
import pytest

from backtester import MarketData, UsageError
from backtester.core.times import END_OF_TIME
from backtester.data.synthetic import random_walk
from helpers import COSTS
from verify.subjects.adapters.registry import adapter_for
from verify.subjects.adapters.script.matching import PricePanel
from verify.subjects.loading import source_of
from verify.verification.request import Request

DATA = MarketData(random_walk(90, seed=2), symbol="AAA")
CLOSE = DATA.bars("AAA")["close"]
ABOVE = (CLOSE.rolling(5).mean() < CLOSE).to_numpy(float)
START = """import numpy as np, pandas as pd, yfinance as yf
df = yf.download("AAA")
df["ret"] = df.Close.pct_change()
df["signal"] = (df.Close > df.Close.rolling(5).mean()).astype(int)
"""
LOOP = """
cash, shares, values = 1000.0, 0, []
for i in range(1, len(df)):
    if df.signal.iloc[{seen}] and not shares:
        shares, cash = cash / df.{price}.iloc[i], 0.0
    elif shares and not df.signal.iloc[{seen}]:
        shares, cash = 0, shares * df.{price}.iloc[i]
    values.append(cash + shares * df.Close.iloc[i])
del df["signal"]
"""
HONEST = {
    "shifted in the product": "df['s'] = df.signal.shift() * df.ret",
    "shifted into a column": "df['signal'] = df.signal.shift()\ndf['s'] = df.signal * df.ret",
    "tomorrow's return": "df['s'] = df.signal * df.ret.shift(-1)\ndf = df.dropna()",
    "log returns": "total = (df.pop('signal').shift() * np.log1p(df.ret)).cumsum()",
    "percent": "df['s'] = df.signal.shift() * df.ret * 100",
    "arrays": "s = df.pop('signal').to_numpy()[:-1] * df.ret.to_numpy()[1:]",
    "np.where": "df['s'] = np.where(df.pop('signal').shift() == 1, df.ret, 0)",
    "in main()": "def main(d):\n    e = (1 + d.signal.shift() * d.ret).cumprod()\nmain(df)\ndel df",
    "a loop that fills at the close": LOOP.format(seen="i", price="Close"),
    "a loop that fills at the open": LOOP.format(seen="i - 1", price="Open"),
    "no profit": "df['position'] = df.pop('signal')",
    "no profit, shifted": "df['position'] = df.pop('signal').shift()",
    "beside RSI's ratio": "df['s'] = df.signal.shift() * df.ret\nd = df.Close.diff()\n"
    "rs = d.clip(lower=0).ewm(alpha=1 / 14).mean() / -d.clip(upper=0).ewm(alpha=1 / 14).mean()",
    "beside a few bars of it": "df['s'] = df.signal.shift() * df.ret\npart = df[30:60].copy()",
    "beside a list of trades": "trades = df.Close[df.signal.diff() != 0].diff().to_numpy()",
    "beside RSI's gains": "df['s'] = df.signal.shift() * df.ret\n"
    "d = df.Close.diff()\ngain = d.where(d > 0, 0)",
}
SAME_BAR = {
    "plain": "df['s'] = df.signal * df.ret",
    "with costs": "df['s'] = df.signal * df.ret - 0.001 * df.signal.diff().abs()",
    "np.where": "df['s'] = np.where(df.signal == 1, df.ret, 0)",
    "mul": "equity = df.ret.mul(df.signal).add(1).cumprod()",
    "the return shifted instead": "df['s'] = df.signal * df.ret.shift()",
}


@pytest.fixture
def decided(tmp_path):
    def decided(code, data=DATA, start=START, **options):
        (path := tmp_path / "mine.py").write_text(start + code)
        request = Request.checked(data, *COSTS.values(), options)
        subject = request.subject(source_of(path, {}))
        return subject.decide(request.data, request.settings, END_OF_TIME)

    return decided


@pytest.mark.parametrize("code", HONEST.values(), ids=HONEST)
def test_an_honest_script_is_neither_accused_nor_delayed_twice(decided, code):
    weights = decided(code)
    assert weights.values[:, 0].tolist() == ABOVE.tolist()
    assert (weights.reported.same_bar, weights.reported.unrun) == (None, ())
    assert weights.reported.trials == 1


@pytest.mark.parametrize("code", SAME_BAR.values(), ids=SAME_BAR)
def test_the_same_bar_bug_is_found_at_its_line(decided, code):
    weights = decided(code)
    found = weights.reported.same_bar
    assert (found.where, found.code) == ("mine.py, line 5", code)
    assert weights.values[:, 0].tolist() == ABOVE.tolist()


def test_a_position_that_is_the_sign_of_its_own_bar_is_the_same_bar_bug(decided):
    code = "df['signal'] = (df.ret > 0) * 1.0\ndf['strategy'] = df.signal * df.ret"
    assert decided(code).reported.same_bar.where == "mine.py, line 6"


def test_a_position_that_is_never_multiplied_is_named_where_it_is_set(decided):
    code = LOOP.format(seen="i", price="Close").replace("Close.iloc[i],", "Close.iloc[i - 1],")
    code = code.replace("Close.iloc[i]\n", "Close.iloc[i - 1]\n").replace('del df["signal"]', "")
    assert decided(code).reported.same_bar.where == "mine.py, line 4"


def test_its_own_costs_and_returns_are_read_from_its_net_profit(decided):
    code = "df['gross'] = df.signal.shift() * df.ret\n"
    reported = decided(code + "df['net'] = df.gross - 0.0012 * df.signal.diff().abs()").reported
    net = pd.Series(ABOVE).shift() * CLOSE.pct_change().to_numpy()
    net -= 0.0012 * abs(np.diff(ABOVE, prepend=0))
    assert (reported.cost_bps, reported.fills_at_close) == (pytest.approx(12), True)
    assert reported.returns[1:] == pytest.approx(net[1:].tolist())


def test_a_fixed_number_of_shares_is_weighed_against_the_equity(decided):
    code = "shares = 5 * df.pop('signal')\ncash = 1000 - (shares.diff() * df.Close).cumsum()\n"
    weights = decided(code + "total = cash + shares * df.Close").values[:, 0]
    first = ABOVE.argmax()
    assert weights[first] == pytest.approx(5 * CLOSE.iloc[first] / 1000)


def test_a_stop_within_the_bar_is_not_the_same_bar_bug(decided):
    code = """
position, held, made = 0, [0], [0.0]
for i in range(1, len(df)):
    position, before = df.signal.iloc[i - 1], df.Close.iloc[i - 1]
    made.append(position * df.ret.iloc[i])
    if position and df.Low.iloc[i] < 0.985 * before:
        position, made[-1] = 0, -0.015
    held.append(position)
del df["signal"]
"""
    assert decided(code).reported.same_bar is None


def test_deciding_on_the_open_that_it_trades_is_named_and_not_accused(decided):
    code = "df['signal'] = df.Open > df.Close.shift()\ns = df.signal * (df.Close / df.Open - 1)"
    reported = decided(code).reported
    assert reported.same_bar is None
    assert "decides on the open" in reported.unrun[0]


SWEEP = """
def backtest(n):
    return (df.Close > df.Close.rolling(n).mean()).shift().astype(float) * df.ret
scores = {n: backtest(n).mean() / backtest(n).std() for n in (3, 5, 8, 13)}
"""


@pytest.mark.parametrize("ending", ["", "best = backtest(max(scores, key=scores.get))"])
def test_a_sweep_is_counted_and_its_winner_is_judged(decided, ending):
    rules = [(CLOSE.rolling(n).mean() < CLOSE).astype(float) for n in (3, 5, 8, 13)]
    profits = [rule.shift() * CLOSE.pct_change() for rule in rules]
    best = rules[np.argmax([each.mean() / each.std() for each in profits])]
    weights = decided(SWEEP + ending)
    assert weights.reported.trials == 4
    assert weights.values[:, 0].tolist() == best.tolist()


def test_a_sweep_of_loops_that_keep_only_a_total_is_counted(decided):
    code = """
del df["signal"]
def backtest(n):
    above, total, position = df.Close > df.Close.rolling(n).mean(), 1, 0
    for i in range(len(df)):
        total *= 1 + position * np.nan_to_num(df.ret.iloc[i])
        position = int(above.iloc[i])
    return total
totals = [backtest(n) for n in (3, 5, 8)]
"""
    assert decided(code).reported.trials == 3
    without_a_profit = decided(code.replace("total *=", "pass  #")).reported
    assert (without_a_profit.trials, without_a_profit.returns) == (3, None)


def test_of_two_strategies_the_last_is_judged_unless_another_is_named(decided):
    code = "df['a'] = df.signal.shift() * df.ret\ndf['b'] = (1 - df.signal).shift() * df.ret"
    last = decided(code)
    assert last.values[:, 0].tolist() == (1 - ABOVE).tolist()
    assert (last.reported.trials, "`df['a']`" in last.reported.notes[-1]) == (2, True)
    for names in ({"returns": "df.a"}, {"position": "signal", "returns": "a"}):
        assert decided(code, **names).values[:, 0].tolist() == ABOVE.tolist()
    with pytest.raises(UsageError, match=r"no series named 'c' for --returns.*df\['b'\]"):
        decided(code, returns="c")


def test_the_same_bar_bug_in_a_strategy_that_is_not_judged_is_named(decided):
    code = "df['a'] = df.signal * df.ret\ndf['b'] = df.signal.shift() * df.ret"
    reported = decided(code).reported
    assert reported.same_bar is None
    assert reported.unrun == ("its `df['a']` looks ahead, and may be a profit that it reports",)
    assert decided(code, returns="b").reported.unrun == ()


def test_a_leaking_profit_is_judged_before_a_later_honest_one(decided):
    code = "df['pnl'] = df.signal{} * df.ret\ndf['b'] = df.signal.shift(2) * df.ret"
    assert decided(code.format("")).reported.same_bar.where == "mine.py, line 5"
    honest = decided(code.format(".shift()")).reported
    assert (honest.same_bar, honest.unrun) == (None, ())


def test_a_result_shown_in_sample_is_named_and_does_not_reject_the_later_one(decided):
    code = (
        "df['fitted'] = (df.Close > df.Close.mean()).astype(int)\n"
        "df['pnl'] = df.fitted.shift() * df.ret\ndf['b'] = df.signal.shift() * df.ret"
    )
    decisions = decided(code)
    assert decisions.values[:, 0].tolist() == ABOVE.tolist()
    assert decisions.reported.unrun == (
        "its `df['pnl']` looks ahead, and may be a profit that it reports",
    )


@pytest.mark.parametrize("center", [True, False])
def test_a_later_bar_in_a_strategy_that_is_not_judged_leaves_it_unchecked(decided, center):
    code = f"up = df.Close.rolling(7, center={center}).mean().diff() > 0\n"
    code += "df['a'] = up.astype(float).shift() * df.ret\ndf['b'] = df.signal.shift() * df.ret"
    assert bool(decided(code).reported.unrun) is center


def test_a_profit_that_matches_no_position_leaves_it_unchecked(decided):
    (reason,) = decided("x = df.groupby('signal').ret.mean()").reported.unrun
    assert "could not be matched" in reason


@pytest.mark.parametrize(("buy", "sell"), [("Low", "High"), ("Close", "Close")])
def test_fills_that_are_better_than_the_bars_leave_it_unchecked(decided, buy, sell):
    code = LOOP.format(seen="i", price=sell).replace(f"cash / df.{sell}", f"cash / df.{buy}")
    reported = decided(code).reported
    assert bool(reported.unrun or reported.same_bar) is (buy == "Low")


def test_a_profit_whose_losses_are_capped_afterwards_leaves_it_unchecked(decided):
    (reason,) = decided("pnl = (df.signal.shift() * df.ret).clip(lower=-0.004)").reported.unrun
    assert "`pnl` is steadily more" in reason


def test_the_markets_own_return_beside_a_worse_strategy_is_no_doubt(decided):
    # It is always long, and at half size before each of a few rises, so the market does better.
    code = "size = 1 - 0.5 * df.index.isin(df.index[np.flatnonzero(df.ret > 0)[::2] - 1])\n"
    code += "df['s'] = pd.Series(size, df.index).shift() * df.ret\ncum_market = df.ret.cumsum()"
    assert decided(code).reported.unrun == ()
    assert decided(code + " + 0.5").reported.unrun == ()


@pytest.mark.parametrize("row", ["i", "i - 1"])
def test_a_loop_that_keeps_only_cash_and_shares_is_matched(decided, row):
    code = LOOP.format(seen="i", price="Close").replace("Close.iloc[i]", f"Close.iloc[{row}]")
    weights = decided(code.replace("values.append", "# "))
    assert weights.values[:, 0].tolist() == ABOVE.tolist()
    assert (bool(weights.reported.same_bar), weights.reported.unrun) == (row != "i", ())
    assert weights.reported.returns is not None


PAIR = MarketData(pd.concat(random_walk(90, seed=n).assign(symbol=s) for n, s in enumerate("AB")))


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("index", ["", ".set_index(['Date', 'Symbol'])"])
def test_a_long_table_of_positions_is_matched(decided, lag, index):
    code = f"""import pandas as pd
df = pd.read_csv('all.csv', parse_dates=['Date']).sort_values(['Symbol', 'Date']){index}
df['up'] = (df.groupby('Symbol')['Close'].diff(3) > 0) * 1.0
df['pnl'] = df.groupby('Symbol').up.shift({lag}) * df.groupby('Symbol')['Close'].pct_change()
daily = df.groupby('Date').pnl.mean()
"""
    weights = decided(code, PAIR, "")
    expected = (pd.DataFrame(PAIR.panel("close")).diff(3) > 0) / 2
    assert weights.values.tolist() == expected.to_numpy().tolist()
    assert (bool(weights.reported.same_bar), weights.reported.unrun) == (lag == 0, ())


@pytest.mark.parametrize("lag", [0, 1])
def test_a_spread_has_a_weight_in_each_leg(decided, lag):
    code = "import numpy as np, yfinance as yf\nc = yf.download(['A', 'B'])['Close']\n"
    code += "side, r = np.sign((c.A / c.B).diff(3)), c.pct_change()\n"
    weights = decided(code + f"pnl = side.shift({lag}) * (r.A - r.B) / 2", PAIR, "")
    closes = pd.DataFrame(PAIR.panel("close"))
    side = np.nan_to_num(np.sign((closes[0] / closes[1]).diff(3)))
    assert weights.values.tolist() == np.outer(side, [0.5, -0.5]).tolist()
    assert (bool(weights.reported.same_bar), weights.reported.unrun) == (lag == 0, ())


def test_rows_of_periods_are_not_taken_for_the_last_bars(decided):
    code = "week = df.Close.groupby(df.index.to_period('W')).last()\n"
    code += "pnl = np.sign(week.diff()) * week.pct_change().shift(-1)"
    reported = decided(code).reported
    assert "It decides at the last close of each week." in reported.notes
    assert (reported.same_bar, reported.unrun, reported.trials) == (None, (), 1)


def test_a_stop_that_fills_above_the_close_is_still_checked(decided):
    code = """
cash, shares, equity = 1000.0, 0, []
for bar in df.itertuples():
    if shares and bar.Low < stop:
        cash, shares = shares * min(stop, bar.Open), 0
    elif shares and not bar.signal:
        cash, shares = shares * bar.Close, 0
    elif bar.signal and not shares:
        cash, shares = 0, cash / bar.Close
    stop = bar.Close * 0.993
    equity.append(cash + shares * bar.Close)
"""
    bars = random_walk(90, seed=2)
    bars["low"] = bars[["open", "close"]].min(axis=1)  # so no stop fills below the close
    reported = decided(code, MarketData(bars, symbol="AAA")).reported
    assert (reported.same_bar, reported.unrun) == (None, ())
    assert reported.returns is not None


@pytest.mark.parametrize("lag", [0, 1])
def test_a_profit_by_week_is_matched_and_decided_at_each_weeks_end(decided, lag):
    code = "week = df.Close.resample('W').last().pct_change()\nup = (week > 0) * 1.0\n"
    weights = decided(code + f"pnl = up.shift({lag}) * week")
    ends = CLOSE.groupby(CLOSE.index.to_period("W")).tail(1)
    up = (ends.diff() > 0) * 1.0
    expected = up.reindex(CLOSE.index).ffill().fillna(0)
    assert weights.values[:-1, 0].tolist() == expected[:-1].tolist()
    assert (bool(weights.reported.same_bar), weights.reported.unrun) == (lag == 0, ())
    total = (1 + up.shift(lag) * ends.pct_change()).prod()
    assert np.nanprod(1 + weights.reported.returns) == pytest.approx(total)


@pytest.mark.parametrize(("end", "trials"), [(40, 1), (-1, 3)])
def test_a_models_search_is_counted_only_if_it_is_scored_on_the_judged_bars(decided, end, trials):
    code = f"""
from sklearn import linear_model, model_selection
x, y = df[['ret']].fillna(0), df.ret.shift(-1)
model = linear_model.Ridge(fit_intercept=False)
search = model_selection.GridSearchCV(model, dict(alpha=[1, 2, 3]), cv=2).fit(x[:{end}], y[:{end}])
made = np.sign(search.predict(x[41:])) * y[41:]
"""
    assert decided(code).reported.trials == trials


@pytest.mark.filterwarnings("error")
def test_prices_at_and_below_zero_earn_points_without_a_warning():
    bars = pd.DataFrame({"close": [2.0, 0, -3, 1]}, pd.date_range("2020-01-01", periods=4))
    prices = PricePanel({"CL": bars})
    assert prices.earned(np.ones(1), "close", "points").tolist() == [0, -2, -3, 4]
    assert prices.earned(np.ones(1), "close", "log").tolist() == [0, 0, 0, 0]


def test_a_portfolio_has_a_weight_for_each_symbol(decided):
    bars = pd.concat(random_walk(60, seed=n).assign(symbol=s) for n, s in enumerate("AB"))
    start = "import yfinance as yf\nclose = yf.download(['B', 'A'])['Close'][['B', 'A']]\n"
    code = (
        "up = close.diff(3) > 0\ns = (up.shift().astype(float) * close.pct_change()).mean(axis=1)"
    )
    data = MarketData(bars)
    expected = (pd.DataFrame(data.panel("close")).diff(3) > 0) / 2
    weights = decided(code, data, start)
    assert weights.values.tolist() == expected.to_numpy().tolist()


def test_a_second_ticker_is_harmless_only_if_no_decision_moves_with_it(decided):
    other, profit = "vix = yf.download('^VIX').Close\n", "df['s'] = df.signal.shift() * df.ret"
    assert decided(other + profit).reported.unrun == ()
    filtered = decided(other + "df['signal'] *= vix < 500\n" + profit)
    assert filtered.reported.unrun == ("it asks for ^VIX, which is not in the table",)


def test_a_script_with_no_position_is_refused_with_the_remedy(decided):
    with pytest.raises(UsageError, match=r"--position.*df\['ret'\]"):
        decided("del df['signal']")


def test_a_script_that_stops_is_refused_at_its_line(decided):
    with pytest.raises(UsageError, match=r"KeyError at mine\.py, line 5"):
        decided("df['absent']")


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("def signal(df): ...\nif __name__ == '__main__':\n    signal(read_csv('p'))", "Strategy"),
        ("held = read_csv('p')\nsignal = make(held)", "Strategy"),
        ("def signal(df): ...\nprint(signal(read_csv('p')))", "Script"),
        ("signal = read_csv('p').a\nprofit = signal * 2", "Script"),
    ],
)
def test_a_file_with_a_signal_function_stays_one(tmp_path, code, kind):
    (path := tmp_path / "mine.py").write_text(code)
    assert adapter_for(source_of(path, {})).__name__ == f"{kind}Subject"
