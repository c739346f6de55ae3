"""A script gets the probes, the verdict, the certificate and the gate, unchanged."""

import json

import pytest
from click.testing import CliRunner

from backtester import LiveAccount, MarketData, UsageError
from backtester.data.synthetic import planted_trend, random_walk
from helpers import COSTS, ROOT
from verify import GateError, recheck, require_pass, verify_strategy, walk_forward
from verify.cli import app

QUICK = {**COSTS, "max_calls": 10, "n_trials": 1, "progress": False}
NOISE = random_walk(60, seed=2)
SCRIPT = """import pandas as pd
WINDOW = 5
df = pd.read_csv("prices.csv", parse_dates=["Date"], dayfirst=True)[::-1]
df["Return"] = df["Close"].pct_change()
df["Position"] = ({rule}).astype(float){shift}
df["Strategy"] = df.pop("Position") * df["Return"]
df.to_csv("prices.csv")
"""
TREND = 'df["Close"] > df["Close"].shift(WINDOW)'


@pytest.fixture
def script(tmp_path):
    def script(rule=TREND, shift=".shift()", bars=NOISE, text=SCRIPT):
        newest_first = bars.rename(columns=str.title).rename(columns={"Timestamp": "Date"})[::-1]
        newest_first.to_csv(tmp_path / "prices.csv", index=False, date_format="%d/%m/%Y")
        (path := tmp_path / "mine.py").write_text(text.format(rule=rule, shift=shift))
        return path

    return script


def test_an_honest_edge_goes_from_its_own_file_to_live_orders(script):
    bars = planted_trend(400, memory=5, edge=0.005)
    path = script(bars=bars)
    before = (path.parent / "prices.csv").read_bytes()
    report = verify_strategy(path, holdout=0.5, **QUICK)
    assert report.verdict.passed
    assert report.check("shuffled_markets").status == "pass"
    assert (path.parent / "prices.csv").read_bytes() == before
    assert recheck(report.certificate, path)

    (path.parent / "prices.csv").unlink()  # the certificate knows that it is newest first
    policy = {"min_years": 0.5, "require_limits": False}
    approval = require_pass(report.certificate, path, policy=policy)
    rises = (bars["close"] > bars["close"].shift(5)).to_numpy()
    entry = next(at for at in range(300, 400) if rises[at] and not rises[at - 1])
    for last, sides in ((entry - 1, []), (entry, ["buy"])):
        prices, today = {"AAA": bars["close"][last]}, bars["timestamp"][last]
        account = LiveAccount(10_000, 10_000, {}, [], prices, as_of=today)
        orders = approval.next_orders(path, MarketData(bars[: last + 1], symbol="AAA"), account)
        assert [order.side for order in orders] == sides

    path.write_text(path.read_text() + "# a comment\n")
    assert require_pass(report.certificate, path, policy=policy)
    path.write_text(path.read_text().replace("WINDOW = 5", "WINDOW = 6"))
    with pytest.raises(GateError, match="not the code that was certified"):
        require_pass(report.certificate, path, policy=policy)


def test_the_same_bar_bug_is_rejected_and_priced_in_every_view(script):
    report = verify_strategy(script(shift=""), **QUICK)
    causality = report.check("causality")
    assert (report.verdict, causality.evidence["where"]) == ("REJECT", "mine.py, line 6")
    close = NOISE["close"]
    signal, returns = close > close.shift(5), close.pct_change()
    steps = report.to_dict()["own_backtest"]["difference"]
    expected = [(1 + signal.astype(float).shift(lag) * returns).prod() - 1 for lag in (0, 1)]
    assert [step["total_return"] for step in steps[:2]] == pytest.approx(expected, abs=1e-6)
    assert steps[-1]["total_return"] == pytest.approx(report.result.metrics.total_return)
    for view in (repr(report), report.to_html(), report._repr_html_()):
        assert "Fills at the deciding close" in view
        assert f"{expected[0]:.2%}" in view


def test_the_readmes_script_is_rejected_at_its_line_with_no_data_flag(script, monkeypatch):
    text = (ROOT / "examples/my_script.py").read_text()
    assert text in (ROOT / "README.md").read_text(encoding="utf-8")
    monkeypatch.chdir(script(text=text).parent)
    NOISE.rename(columns={"timestamp": "Date", "close": "Close"}).to_csv("prices.csv", index=False)
    flags = "--fee-bps 1 --slippage-bps 5 --max-calls 10 --timeout 0 --position signal --json"
    done = CliRunner().invoke(app, f"verify mine.py {flags}")
    document = json.loads(done.stdout)
    (causality,) = (check for check in document["checks"] if check["id"] == "causality")
    assert (done.exit_code, causality["evidence"]["where"]) == (1, "mine.py, line 5")
    assert document["inputs"]["position"] == "signal"


def test_a_short_is_held_at_its_weight_as_the_product_implies(script):
    report = verify_strategy(script(f"2 * ({TREND}) - 1"), **QUICK)
    assert report.check("causality").status == "pass"
    assert report.to_dict()["own_backtest"]["difference"][-1]["change"] == pytest.approx(
        0, abs=1e-5
    )


def test_a_leak_in_the_preparation_is_found_at_its_line_and_replayed(script):
    text = SCRIPT.replace('df["Return"] =', 'mean = df["Close"].mean()\ndf["Return"] =')
    report = verify_strategy(script('df["Close"] < mean', text=text), **QUICK)
    assert report.check("causality").evidence["where"] == "mine.py, line 4"
    close = NOISE["close"]
    known = (close < close.expanding().mean()).astype(float).shift() * close.pct_change()
    look_ahead = report.to_dict()["own_backtest"]["difference"][1]
    assert look_ahead["total_return"] == pytest.approx((1 + known).prod() - 1, abs=1e-6)


MODEL = """
import numpy as np, matplotlib.pyplot as plt, yfinance as yf
df = yf.download("AAA")
df["ret"] = df.Close.pct_change()
df["label"] = df.ret.shift(-1)
plt.plot(df.label)
df = df.dropna()
split = int(0.6 * len(df))
slope = np.polyfit(df.ret[:{end}], df.label[:{end}], 1)
test = df[split:]
profit = np.sign(np.polyval(slope, test.ret)) * test.label
"""


@pytest.mark.parametrize(("end", "status"), [("split", "pass"), ("None", "fail")])
def test_a_notebooks_model_may_be_fitted_only_before_its_test(tmp_path, end, status):
    lines = MODEL.format(end=end).strip().split("\n")
    cells = [{"cell_type": "code", "source": line} for line in ["%matplotlib inline", *lines, ""]]
    (path := tmp_path / "mine.ipynb").write_text(json.dumps({"cells": cells}))
    causality = verify_strategy(path, NOISE, **QUICK).check("causality")
    assert causality.status == status
    assert causality.evidence.get("where") == (None, "mine.ipynb, cell 9, line 1")[end == "None"]


def test_a_long_list_of_lookbacks_with_one_that_is_computed_is_no_data(script):
    lookbacks = f"[{str([*range(2, 34)])[1:-1]}, len('abc')]"
    path = script(f"df.Close > df.Close.rolling({lookbacks}[3]).mean()")
    assert verify_strategy(path, **QUICK).check("causality").status == "pass"


@pytest.mark.parametrize("extra", ["", ", len(df) * 0"], ids=["all literals", "one that is not"])
def test_positions_typed_into_the_script_earn_no_pass(script, extra):
    known = (NOISE["close"].shift(-1) > NOISE["close"]).astype(int).tolist()
    path = script(f"pd.Series([{str(known)[1:-1]}{extra}][: len(df)], df.index)")
    assert verify_strategy(path, **QUICK).check("causality").status != "pass"


def test_a_market_that_the_table_lacks_leaves_causality_unchecked(script):
    path = script(f'({TREND}) & (pd.read_csv("fear.csv").Close.to_numpy() < 500)')
    causality = verify_strategy(path, **QUICK).check("causality")
    assert causality.status == "skip"
    assert "it asks for fear, which is not in the table" in causality.summary


def test_a_walk_forward_varies_a_top_level_constant(script):
    terms = {**COSTS, "train": 20, "test": 10, "max_calls": 10, "progress": False}
    grid = {"WINDOW": [1, 3, 7]}

    def signal(df, WINDOW):
        return df["close"] > df["close"].shift(WINDOW)

    own, native = (walk_forward(code, NOISE, grid, **terms) for code in (script(), signal))
    assert own.search["WINDOW"].nunique() > 1
    assert own.result.portfolio.equity == native.result.portfolio.equity
    assert own.check("causality").status == "pass"


def test_a_download_needs_data_and_a_stranger_gets_the_list_of_kinds(script):
    with pytest.raises(UsageError, match=r"--data FILE"):
        verify_strategy(script(text=MODEL.format(end="")), **QUICK)
    with pytest.raises(UsageError, match=r"(?s)notebook.*freqtrade.*def signal\(df\)"):
        verify_strategy(script(text="x = 1"), NOISE, **QUICK)
