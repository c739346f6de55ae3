"""Each rule fires on the line marked `# <-` and stays quiet on its honest twin."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from backtester import UsageError
from verify.cli import app
from verify.inspection.lint import lint_file, lint_source
from verify.inspection.lint.rules import RULES

ROOT = Path(__file__).parents[3]
LOOP = "for i in range(20, len(df)):\n    "

# A rule, the body of a signal function, and the edit that makes it honest.
TWINS = [
    ("negative-shift", "return df.close.shift(-1)", "-1", "1"),
    ("negative-shift", "H = 5\nreturn df.close.shift(periods=-H)", "H = 5", "H = -5"),
    ("negative-shift", "lag = 2 - 3\nreturn df.close.shift(lag)", "2 - 3", "3 - 2"),
    ("negative-shift", "return df.close.shift(-(n // 2))", "-(n", "(n"),
    ("negative-shift", "P = {'h': -2}\nreturn df.close.shift(P['h'])", "-2", "2"),
    ("negative-shift", "return df.select(pl.col('close').shift(n=-1))", "-1", "1"),
    ("negative-shift", "return df.shift(-1, axis=0)", "axis=0", "axis=1"),
    ("negative-shift", "y = df.close.shift(-5)  # <-\nreturn y.shift(4)", "(4)", "(5)"),
    ("negative-diff", "return df.close.diff(-1)", "-1", "1"),
    ("negative-diff", "return df.close.pct_change(periods=-n)", "-n", "n"),
    ("negative-roll", "x = np.roll(df.close, -1)  # <-\nx[0] = 0", "-1", "1"),
    ("wrapped-roll", "x = np.roll(df.close, 1)  # <-\npass\nreturn x", "pass", "x[0] = np.nan"),
    ("end-padding", "return np.diff(df.close, append=0)", "append", "prepend"),
    ("end-padding", "return np.append(x[1:], 0)", "x[1:], 0", "0, x[:-1]"),
    ("centred-window", "return df.close.rolling(9, center=True).mean()", "True", "False"),
    ("centred-window", "return df.close.rolling(9, 1, True).mean().shift(3)", "(3)", "(4)"),
    ("centred-window", "return pl.col('c').rolling_mean(9, center=True)", "True", "False"),
    ("reversed-window", "return df.close[::-1].rolling(5).max()[::-1]", "[::-1]", ""),
    ("reversed-window", "x = np.flip(df.high)\nreturn np.maximum.accumulate(x)", "flip", "array"),
    ("reversed-window", "return pl.col('c').cum_max(reverse=True)", "True", "False"),
    (
        "forward-window",
        "return df.rolling(pd.api.indexers.FixedForwardWindowIndexer(window_size=5)).max()",
        "pd.api.indexers.FixedForwardWindowIndexer(window_size=5)",
        "5",
    ),
    ("central-gradient", "return np.gradient(df.close)", "gradient", "diff"),
    ("zero-phase-filter", "return scipy.signal.filtfilt(b, a, df.close)", "filtfilt", "lfilter"),
    ("two-sided-smoother", LOOP + "out[i] = savgol_filter(x[:], 9, 2)[-1]", "[:]", "[: i + 1]"),
    (
        "two-sided-smoother",
        "from scipy.ndimage import uniform_filter1d as u\nreturn u(df.close, 9, origin=0)",
        "origin=0",
        "origin=4",
    ),
    ("centred-convolution", "return np.convolve(x, k, 'same')[: len(x)]", "same", "full"),
    ("spectral-filter", LOOP + "out[i] = np.fft.irfft(np.fft.rfft(x[:])[:5])", "[:]", "[:i]"),
    ("peak-finding", LOOP + "peaks, _ = find_peaks(x[:])", "[:]", "[i - 20 : i]"),
    ("trend-decomposition", "return sm.tsa.seasonal_decompose(x, two_sided=True)", "True", "False"),
    ("trend-decomposition", LOOP + "_, trend = sm.tsa.filters.hpfilter(x[:])", "[:]", "[:i]"),
    ("smoothed-state", "return result.smoothed_state[0]", "smoothed", "filtered"),
    ("smoothed-state", "kf = KalmanFilter()\nreturn kf.smooth(df.close)", "smooth", "filter"),
    ("backward-fill", "return df.close.rolling(14).mean().bfill()", "bfill", "ffill"),
    ("backward-fill", "return df.fillna(method='backfill')", "backfill", "pad"),
    ("backward-fill", "return df.fill_null(strategy='backward')", "backward", "forward"),
    ("backward-fill", "return df[::1].bfill()[::1]", "::1", "::-1"),
    ("interpolation", "return df.close.interpolate('linear')", "linear", "pad"),
    ("interpolation", "return np.interp(t, known, y)", "known", "[0, 1]"),
    ("forward-reindex", "return weekly.reindex(df.index, method='nearest')", "nearest", "ffill"),
    ("forward-join", "return pd.merge_asof(df, news, direction='forward')", "forward", "backward"),
    ("forward-join", "return df.join_asof(news, strategy='nearest')", "nearest", "backward"),
    (
        "unshifted-resample",
        "daily = df.close.resample('D').last()  # <-\nreturn daily.reindex(df.index).ffill()",
        "daily.reindex",
        "daily.shift(1).reindex",
    ),
    ("unshifted-resample", "df['h'] = df.close.resample('h', label='left').max()", "left", "right"),
    ("unshifted-resample", "df['m'] = df.close.resample('MS').last()", "MS", "ME"),
    ("whole-sample-statistic", "return df.close > df.close.mean()", ".mean", ".expanding().mean"),
    (
        "whole-sample-statistic",
        "w = df.close\nreturn df.close / w.std()",
        "w = df.close",
        "w = df.ewm(9)",
    ),
    (
        "whole-sample-statistic",
        "top = np.percentile(df.volume, 90)  # <-\nreturn df.volume > top",
        "(df.volume,",
        "(df.volume[:250],",
    ),
    ("whole-sample-statistic", "return df.fillna(df.median())", "df.median()", "0"),
    ("whole-sample-statistic", "return df.sub(df.mean(axis=0), axis=0)", "(axis=0)", "(axis=1)"),
    (
        "whole-sample-statistic",
        "return pl.col('c') - pl.col('c').mean()",
        ".mean()",
        ".rolling_mean(9)",
    ),
    ("whole-sample-statistic", "return df.apply(lambda x: x / x.max())", "df.", "df.rolling(9)."),
    ("whole-sample-scaling", "return scipy.stats.zscore(df, axis=0)", "=0", "=1"),
    ("whole-sample-rank", "return df.close.rank(pct=True)", ".rank", ".rolling(50).rank"),
    ("whole-sample-rank", "return df.groupby('symbol')['close'].rank()", "symbol", "date"),
    ("whole-sample-rank", "return pl.col('c').rank().over('symbol')", "symbol", "timestamp"),
    ("whole-sample-bins", "return pd.cut(df.close, 5)", "5", "[0, 10, 20]"),
    (
        "whole-sample-bins",
        "return df.groupby('symbol').close.transform(lambda x: pd.qcut(x, 5))",
        "symbol",
        "date",
    ),
    ("whole-sample-extreme", "return df.index > df.close.idxmin()", "df.close", "(df.close > 9)"),
    ("group-broadcast", "return df.groupby(df.index.date).high.transform('max')", "max", "cummax"),
    ("group-broadcast", "return df.groupby('symbol').close.transform('mean')", "symbol", "date"),
    ("group-broadcast", "return pl.col('c').mean().over('month')", "month", "timestamp"),
    (
        "group-broadcast",
        "df['date'] = df.timestamp.dt.date\nreturn df.groupby('date').close.transform('last')",
        "last",
        "first",
    ),
    ("group-broadcast", "return df.day.map(df.groupby('day').close.last())", "t()", "t().shift()"),
    ("whole-sample-fit", "return StandardScaler().fit_transform(df[:])", "[:]", "[:500]"),
    ("whole-sample-fit", LOOP + "model.fit(X[:], y[:])", "[:]", "[: i - 5]"),
    ("whole-sample-fit", "return sm.OLS(y, X).fit().resid", "sm.OLS", "RollingOLS"),
    ("whole-sample-fit", LOOP + "np.polyfit(np.arange(20), x[:], 1)", "[:]", "[i - 20 : i]"),
    ("shuffled-split", "a, b = train_test_split(df)", "(df)", "(df, shuffle=False)"),
    ("unordered-folds", "cross_val_score(model, X, y, cv=5)", "=5", "=TimeSeriesSplit(gap=5)"),
    ("unordered-folds", "folds = KFold(5)", "KFold", "TimeSeriesSplit"),
    ("length-split", "cut = int(0.7 * len(df))  # <-\nmodel.fit(df[:cut])", "0.7 * len(df)", "500"),
    ("length-split", "rows = df.shape[0]\nreturn df.iloc[: rows // 2]", "df.shape[0]", "900"),
    ("next-row", LOOP + "out[i] = x[i + 1] > x[i]", "i + 1", "i - 1"),
    ("next-row", LOOP + "j = i + n\n    out[i] = df.close.iloc[j]", "i + n", "i - n"),
    ("next-row", LOOP + "out[i] = x[i + 1] - x[i]", "out[i]", "out[i + 1]"),
    ("next-row", "return [x[k + 1] for k in range(9)]", "k + 1", "k"),
    ("forward-slice", LOOP + "out[i] = x[i - 5 : i + 6].max()", "i + 6", "i + 1"),
    ("forward-slice", LOOP + "out[i] = x[i:].max()", "i:", ":i"),
    ("forward-slice", "return [df.loc[: bar + 1].max() for bar in df.index]", "bar + 1", "bar"),
    ("peak-finding", "return argrelmin(x, order=4)[0] + 3", "+ 3", "+ 4"),
    ("two-sided-smoother", "return pd.Series(gaussian_filter1d(x, 3)).shift(9)", "9", "12"),
    (
        "whole-sample-statistic",
        "def fair(x):\n    return x.median()  # <-\nreturn df > fair(df[:])",
        "[:]",
        "[:250]",
    ),
    ("last-row", "return df.close / df.close.iloc[-1]", "-1", "0"),
    ("last-row", "end = df['close'].values[-1]  # <-\nreturn df['close'] < end", "-1", "0"),
]

HONEST = {
    "event strategy": """
class Breakout:
    def on_market_event(self, event, data):
        closes = data.array("AAA", 50)
        ranks = data.panel(20).pct_change().iloc[-1].rank()
        self.model.fit(data.history("AAA", 99).bfill())
        return closes[-1] > closes.mean() and self.stretch(closes) > score(closes)

    def stretch(self, closes):
        return (closes - closes.mean()) / closes.std()

def score(window):
    return (window / window[-1]).max()
""",
    "backtesting.py": """
class Cross(Strategy):
    def init(self):
        self.average = self.I(sma, self.data.Close, 20)

    def next(self):
        if (self.data.Close - self.average[-1]).mean() > self.data.Close.std():
            self.buy()
""",
    "reported figures": """
def report(returns, equity, periods):
    print(returns - returns.mean())
    sharpe = returns.mean() / returns.std() * periods**0.5
    volatility = returns.std() * periods_per_year(returns)
    figures = {}
    figures["total"] = equity.iloc[-1] / equity.iloc[0] - 1
    return sharpe, (equity / equity.cummax() - 1).min(), figures
""",
    "rolling apply": """
def slope(window):
    return np.polyfit(np.arange(len(window)), window - window.mean(), 1)[0]

def signal(df):
    weights = np.arange(1, 11)
    weights = weights / weights.sum()
    return df.close.rolling(20).apply(slope) * df.close.rolling(9).apply(lambda x: x.rank()[-1])
""",
    "walk forward": """
def signal(df, step=20):
    for start in range(250, len(df), step):
        known = df.iloc[: start - 5]
        model = Ridge().fit(StandardScaler().fit_transform(known), known.y)
        out[start : start + step] = model.predict(df.iloc[start : start + step])
    for a, b in TimeSeriesSplit().split(df):
        model.fit(df.iloc[a], df.y.iloc[a])
    for day in df.index:
        before = df[df.index < day]
        out[day] = (before.close - before.close.mean()).iloc[-1]
    return out
""",
    "trailing slices": """
def signal(df):
    close, state = df.close.to_numpy(), [0]
    for i in range(20, len(close)):
        window = close[i - 19 : i + 1]
        state.append(state[-1] + (close[i] - window.mean()) / np.std(window))
        df["stop"] = max(state[-1], close[i])
    return state
""",
    "cross-section": """
def signal(df):
    wide = df.pivot(index="timestamp", columns="symbol", values="close")
    for _, day in df.groupby("timestamp"):
        day["z"] = day.close - day.close.mean()
    for when, row in wide.iterrows():
        best = row.nlargest(3)
    for when in wide.index:
        picks = wide.loc[when].rank()
    ranks = wide.pct_change(20).rank(axis=1)
    return ranks.div(ranks.sum(1), axis=0)
""",
    "grouped windows": """
def signal(df):
    if df.close.isna().sum() > 0 or len(df) < 20:
        raise ValueError(f"mean {df.close.mean()}")
    mean = df.groupby("symbol").close.transform(lambda x: x.rolling(20).mean())
    return df.close - mean / df.groupby("symbol").close.rolling(20).std().droplevel(0)
""",
    "change of timeframe": "hourly = ticks.resample('1h').agg({'close': 'last'})",
    "last column": "def f(df, names):\n    df['y'] = df[names[-1]] * 2",
    "own function": "def scale(x):\n    return x * 2\ny = scale(df.close)",
}


def as_signal(body):
    return "def signal(df, n):\n" + "".join(f"    {line}\n" for line in body.split("\n"))


def found(source):
    return [(hint.rule, hint.line) for hint in lint_source(source, "s.py")]


def notebook(folder, *cells):
    path = folder / "study.ipynb"
    listed = [{"cell_type": kind, "source": source} for kind, source in cells]
    path.write_text(json.dumps({"cells": listed}))
    return path


def run(*arguments):
    return CliRunner().invoke(app, ["lint", *map(str, arguments)])


@pytest.mark.parametrize(("rule", "body"), [twin[:2] for twin in TWINS])
def test_a_leak_is_named_on_its_line(rule, body):
    lines = as_signal(body).splitlines()
    line = next((at for at, text in enumerate(lines, 1) if "# <-" in text), len(lines))
    assert found(as_signal(body)) == [(rule, line)]


@pytest.mark.parametrize(("body", "old", "new"), [twin[1:] for twin in TWINS])
def test_its_honest_twin_is_left_alone(body, old, new):
    assert found(as_signal(body.replace(old, new))) == []


@pytest.mark.parametrize("name", HONEST)
def test_correct_code_is_left_alone(name):
    compile(HONEST[name], name, "exec")
    assert found(HONEST[name]) == []


def test_every_rule_is_tested_and_documented():
    names = sorted(rule.name for rule in RULES)
    page = (ROOT / "docs/reference/lint.md").read_text(encoding="utf-8")
    assert len(names) >= 25
    assert names == sorted({twin[0] for twin in TWINS})
    assert names == sorted(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE))


@pytest.mark.parametrize(
    ("head", "use", "rules"),
    [
        ("def decide(tools)", "", []),
        ("async def decide(tools)", "", []),
        ("def decide(broker)", "agent = Agent(decide)", []),
        ("def decide(broker)", "verify_agent(agent=decide, data=bars)", []),
        ("def decide(broker)", "verify_strategy(decide, bars)", ["last-row"]),
    ],
)
def test_an_agents_last_bar_is_the_present(head, use, rules):
    name = "tools" if "tools" in head else "broker"
    source = f"""
{head}:
    bars = {name}.get_bars(symbol="A", count=6)["bars"]
    held = {name}.get_positions()["positions"]
    if bars[-1]["close"] > bars[0]["close"] and not held:
        {name}.place_order(symbol="A", side="buy", notional=500)
{use}"""
    assert [hint.rule for hint in lint_source(source)] == rules


def test_an_event_strategy_can_leak_through_prepare():
    source = """
class Peek:
    horizon = -3

    def prepare(self, df):
        self.ahead = df.close.shift(self.horizon)
        self.closes = df.close.to_numpy()
        self.shares = 50_000 // df.high.max()

    def on_market_event(self, event, data):
        return self.closes / self.closes.max()
"""
    assert found(source) == [
        ("negative-shift", 6),
        ("whole-sample-statistic", 8),
        ("whole-sample-statistic", 11),
    ]


def test_a_default_is_a_constant_only_in_its_own_function():
    source = "def a(x, k=-1):\n    return x.shift(k)\ndef b(x, k):\n    return x.shift(k)"
    assert found(source) == [("negative-shift", 2)]


def test_a_hint_points_at_the_link_of_a_chain():
    [hint] = lint_source("y = (\n    df.close\n    .bfill()\n    .abs()\n)", "s.py")
    assert (hint.file, hint.line, hint.code, hint.cell) == ("s.py", 3, ".bfill()", None)
    assert "later value" in hint.message
    assert "ffill()" in hint.fix


@pytest.mark.parametrize(
    ("ending", "left"),
    [
        ("# probation: ignore", []),
        ("# noqa  # probation: ignore[backward-fill]", ["negative-shift"]),
        ("# probation: ignore[backward-fill, negative-shift] a label", []),
        ("; note = '# probation: ignore'", ["backward-fill", "negative-shift"]),
    ],
)
def test_a_comment_silences_a_line(ending, left):
    assert [rule for rule, _ in found(f"y = x.shift(-1).bfill()  {ending}")] == left


@pytest.mark.parametrize(
    "source",
    ["def (", "x = '\0'", "x = '\ud800'", "(" * 500, "x = " + "+".join("a" * 900), "a = a = -a"],
    ids=["syntax", "null", "surrogate", "nested", "long", "circular"],
)
def test_odd_text_gives_no_hints(source):
    assert found(source) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "s.py"
    path.write_text("raise SystemExit\n\f\nx.bfill()  # café\n", encoding, newline=newline)
    assert [(hint.line, hint.code) for hint in lint_file(path)] == [(3, "x.bfill()  # café")]


def test_names_carry_across_cells_past_magics_and_broken_cells(tmp_path):
    path = notebook(
        tmp_path,
        ("markdown", "x.bfill()"),
        ("code", ["%matplotlib inline\n", "from numpy import roll as r\n", "H = -2\n", "df?"]),
        ("code", "def broken(:"),
        ("code", "%%bash\nx.bfill()"),
        ("code", "%%time\nif H:\n    !ls \\\n  -l\nfiles = !ls\ny = (7\n% 2) + r(x, H)"),
        ("code", "!echo it's\n%time x.bfill()"),
    )
    assert [(hint.rule, hint.cell, hint.line) for hint in lint_file(path)] == [
        ("negative-roll", 5, 7),
        ("backward-fill", 6, 2),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.py", None, "Cannot read"),
        ("prices.csv", "a,b", "not a .py or .ipynb"),
        ("s.py", "x = 1\ndef (", "line 2 is not valid Python"),
        ("n.ipynb", '{"cells": [', "JSON breaks at line 1"),
        ("n.ipynb", '{"cells": [3]}', "no list of cells"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=cause):
        lint_file(tmp_path / name)
    assert run(tmp_path / name).exit_code == 2


def test_the_command_warns_and_shows_code_as_text(tmp_path):
    path = tmp_path / "s.py"
    path.write_text("y = x.bfill()  # [/red] \x1b[2J\n")
    result = run(path)
    assert result.exit_code == 0
    assert f"{path}:1  backward-fill\n    y = x.bfill()  # [/red]  [2J\n" in result.stdout
    assert "1 hint in 1 file." in result.stdout
    assert run(path, "--strict").exit_code == 1
    path.write_text("y = x.ffill()")
    assert run(path, "--strict").exit_code == 0


def test_a_folder_is_searched_but_not_its_environments(tmp_path):
    assert run(tmp_path).exit_code == 2
    for name in ("deep/s.py", ".ipynb_checkpoints/s.py", "env/s.py", "env/pyvenv.cfg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x.bfill()")
    notebook(tmp_path, ("code", "x.shift(-1)"))
    document = json.loads(run(tmp_path, "--json").stdout)
    assert document["files"] == 2
    assert [hint["cell"] for hint in document["hints"]] == [None, 1]


def test_one_bad_file_does_not_hide_the_others_hints(tmp_path):
    (tmp_path / "a.py").write_text("def (")
    (tmp_path / "b.py").write_text("x.bfill()")
    result = run(tmp_path)
    assert result.exit_code == 2
    assert "backward-fill" in result.stdout
    assert "a.py, line 1" in result.stderr


def test_an_empty_index_does_not_stop_the_lint():
    assert found("for i in range(9):\n    cell(i)[()] = x[i + 1]\n") == [("next-row", 2)]
