import json
import re
import subprocess
import sys
import tomllib
from decimal import Decimal

import click
import pytest
from arch.data import nasdaq
from click.testing import CliRunner

from backtester import UsageError
from backtester.data.synthetic import planted_trend
from helpers import ROOT, TWO_SYMBOLS
from verify.cli import app
from verify.cli.commands import COMMANDS
from verify.cli.options import ModelFlags, Prices

COSTS = ["--fee-bps", "1", "--slippage-bps", "5"]
CROSS, PEEK = ROOT / "examples/moving_average.py", ROOT / "examples/peeking.py"


def probation(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def statuses(outcome):
    return {check["id"]: check["status"] for check in json.loads(outcome.stdout)["checks"]}


@pytest.fixture(scope="module", params=["csv", "parquet"])
def real_bars(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / f"nasdaq.{request.param}"
    getattr(nasdaq.load(), f"to_{request.param}")(path)
    return path


def test_the_demo_shows_a_leak_no_edge_and_a_pass():
    outcome = probation("demo")
    first, second, third = re.split(r"\n\d\. ", re.sub(r" *\n +", " ", outcome.stdout))[1:]
    assert outcome.exit_code == 0
    assert re.search(r"REJECT: it looks ahead.*On 20\d\d-\d\d-\d\d", first)
    assert "no look-ahead was found, but" in second
    assert "PASS:" in third


def test_run_on_real_bars_agrees_with_plain_arithmetic(real_bars):
    outcome = probation("run", CROSS, "--data", real_bars, *COSTS, "--json")
    bars = nasdaq.load()
    long = bars["Close"].rolling(20).mean() > bars["Close"].rolling(100).mean()
    cash, shares = 100_000.0, 0.0
    for wanted, price in zip(long, bars["Open"].iloc[1:], strict=False):
        if wanted and not shares:
            cash, shares = 0, cash / (price * 1.0005 * 1.0001)
        elif shares and not wanted:
            cash, shares = shares * price * 0.9995 * 0.9999, 0
    printed = json.loads(outcome.stdout)
    assert float(printed["final_equity"]) == pytest.approx(cash + shares * bars["Close"].iloc[-1])
    assert printed["metrics"]["periods_per_year"] == 252


def test_a_moving_average_cross_on_real_bars_draws_no_look_ahead_finding(real_bars):
    outcome = probation("verify", CROSS, "--data", real_bars, *COSTS, "--n-trials", 1, "--json")
    assert statuses(outcome)["causality"] == "pass"


def test_a_shifted_signal_on_real_bars_is_rejected(real_bars, tmp_path):
    outcome = probation("verify", PEEK, "--data", real_bars, *COSTS, "--out", tmp_path / "c.json")
    assert outcome.exit_code == 1
    assert "REJECT: it looks ahead" in outcome.stdout
    assert json.loads((tmp_path / "c.json").read_text())["verdict"] == "REJECT"


@pytest.fixture
def on_file(tmp_path):
    def run(code, *flags, command="verify", name=""):
        (tmp_path / "s.py").write_text(code)
        defaults = {"--data": TWO_SYMBOLS, "--timeout": 0}
        common = [part for pair in defaults.items() if pair[0] not in flags for part in pair]
        return probation(command, f"{tmp_path / 's.py'}{name}", *common, *flags)

    return run


FLAT = "def signal(df, w=0):\n    print('noise')\n    return [w] * len(df)\n"
IDLE = "class {}:\n    def on_market_event(self, event, data): pass\n"


def test_json_is_alone_on_stdout_and_params_are_typed(on_file):
    outcome = on_file(FLAT, *COSTS, "--json", "--param", "w=0.25")
    assert json.loads(outcome.stdout)["inputs"]["strategy"]["params"] == {"w": 0.25}
    assert "noise" in outcome.stderr


def test_what_the_code_prints_at_exit_stays_out_of_the_json(tmp_path):
    (tmp_path / "s.py").write_text(f"import atexit\natexit.register(print, 'bye')\n{FLAT}")
    flags = "--data", TWO_SYMBOLS, *COSTS, "--timeout", "0", "--json"
    command = sys.executable, "-m", "verify", "run", tmp_path / "s.py", *flags
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    assert Decimal(json.loads(outcome.stdout)["final_equity"]) == 100_000
    assert "bye" in outcome.stderr


def test_a_bare_file_is_searched_for_signal_and_then_for_its_one_class(on_file):
    assert on_file(IDLE.format("A"), *COSTS, command="run").exit_code == 0
    two = IDLE.format("A") + IDLE.format("B")
    assert on_file(two + FLAT, *COSTS, command="run").exit_code == 0
    assert on_file(two, *COSTS, command="run", name=":B").exit_code == 0


@pytest.mark.parametrize("command", ["run", "verify"])
@pytest.mark.parametrize(
    ("code", "flags", "cause"),
    [
        (FLAT, ["--slippage-bps", "5"], "Costs are required"),
        (FLAT, [*COSTS, "--fee-flat", "1"], "give one of"),
        (FLAT, [*COSTS, "--cash", "lots"], "--cash must be a number"),
        (FLAT, ["--fee-bps", "-1", "--slippage-bps", "5"], "--fee-bps must be zero or more"),
        (FLAT, ["--fee-bps", "1", "--slippage-bps", "-5"], "--slippage-bps must be zero or more"),
        (FLAT, [*COSTS, "--param", "w"], "NAME=VALUE"),
        (FLAT, [*COSTS, "--param", "w=1", "--param", "w=0"], "gives w as both 1 and 0"),
        (FLAT, [*COSTS, "--column", "low=1", "--column", "low=2"], "gives low as both 1 and 2"),
        (FLAT, [*COSTS, "--param", "v=1"], "'v'"),
        (FLAT, [*COSTS, "--data", "missing.csv"], "missing.csv"),
        ("def signal(:", COSTS, "not valid Python"),
        ("import nowhere", COSTS, "s.py, line 1: No module named 'nowhere'"),
        (IDLE.format("A") + IDLE.format("B"), COSTS, "It defines: A, B"),
        ("def signal(df):\n    return df['Close']", COSTS, "--keep-headers"),
    ],
)
def test_bad_input_exits_2_with_the_cause_in_one_line(on_file, command, code, flags, cause):
    outcome = on_file(code, *flags, command=command)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    [line] = outcome.stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize("command", ["run", "verify"])
def test_a_crash_is_a_finding_and_its_text_stays_text(on_file, command):
    outcome = on_file(
        "def signal(df):\n    raise OSError('[/red]\\x1b[2J')", *COSTS, command=command
    )
    assert outcome.exit_code == 1
    assert "[/red]" in outcome.output
    assert "\x1b" not in outcome.output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_actions_and_limits_come_from_files(on_file, tmp_path, encoding, separator):
    table = "My actions\r\n\r\nDate,Symbol,Dividend,Split\r\n2024-01-10, AAA ,0.25,0\r\n,,,\r\n"
    (tmp_path / "a.csv").write_bytes(
        table.replace(",", separator)
        .replace(".", "," if separator == ";" else ".")
        .encode(encoding)
    )
    (tmp_path / "l.toml").write_bytes('allowed_symbols = ["AAA"]\r\n'.encode(encoding))
    code = (
        "from backtester import OrderEvent\nclass S:\n  def on_market_event(self, e, d):\n"
        "    return [OrderEvent(e.timestamp, s, 'buy', 100) for s in e.symbols * (not e.previous)]"
    )

    def final_equity(*flags):
        limits = "--limits", tmp_path / "l.toml", "--on-reject", "record"
        printed = json.loads(on_file(code, *COSTS, "--json", *limits, *flags, command="run").stdout)
        assert printed["metrics"]["trade_count"] == 1
        return Decimal(printed["final_equity"])

    assert final_equity("--actions", tmp_path / "a.csv") - final_equity() == 25


@pytest.mark.parametrize(("keep", "close"), [("first", 11), ("last", 12)])
def test_duplicates_says_which_bar_to_keep(tmp_path, keep, close):
    rows = "date,open,high,low,close\n2024-01-02,10,13,9,11\n2024-01-02,10,13,9,12\n"
    (tmp_path / "A.csv").write_text(rows)
    data = Prices(tmp_path / "A.csv", {"duplicates": keep}).market_data()
    assert data.bars("A")["close"].tolist() == [close]


def test_the_risk_free_rate_is_a_number_or_a_file(tmp_path):
    def rate(text):
        return ModelFlags("5", "1", risk_free=str(text)).options(
            Prices(reading={"dayfirst": True})
        )["risk_free"]

    (tmp_path / "r.csv").write_text("date,rate\n01/02/2024,4%\n")
    assert rate("0.04") == 0.04
    assert [(str(day.date()), value) for day, value in rate(tmp_path / "r.csv").items()] == [
        ("2024-02-01", 0.04)
    ]
    with pytest.raises(UsageError, match="'4%' is neither"):
        rate("4%")


@pytest.mark.parametrize(
    ("lengths", "refusal"),
    [
        (["6h30min"], None),
        (["AAA=6h30min", "BBB = 8h"], None),
        (["5"], "needs a unit"),
        (["EURUSD=X=1h"], "names 'EURUSD=X'"),
        (["1h", "AAA=2h"], "one LENGTH for all"),
        (["AAA=1h", "AAA=2h"], "AAA as both 1h and 2h"),
    ],
)
def test_bar_lengths_reach_the_prices(lengths, refusal):
    flags = [part for length in lengths for part in ("--bar-length", length)]
    outcome = probation("run", CROSS, "--data", TWO_SYMBOLS, *COSTS, "--timeout", 0, *flags)
    assert outcome.exit_code == (2 if refusal else 0), outcome.output
    assert (refusal or "") in outcome.output


def test_a_file_of_one_rate_gives_the_books_of_that_number(tmp_path):
    def books(*flags):
        outcome = probation(
            "run", CROSS, "--data", TWO_SYMBOLS, *COSTS, "--timeout", 0, "--json", *flags
        )
        return json.loads(outcome.stdout)["final_equity"]

    (tmp_path / "r.csv").write_text("date,rate\n2000-01-03,4%\n")
    assert books("--risk-free", tmp_path / "r.csv") == books("--risk-free", 0.04) != books()


def test_a_misspelt_limit_is_refused(on_file, tmp_path):
    (tmp_path / "l.toml").write_text("max_drawdwn = 0.2")
    outcome = on_file(FLAT, *COSTS, "--limits", tmp_path / "l.toml")
    assert (outcome.exit_code, "max_drawdwn" in outcome.stderr) == (2, True)


SMALL = ["--timeout", "0", "--max-calls", "10", "--json"]


@pytest.fixture
def trending(tmp_path):
    planted_trend(600, seed=1, edge=0.003).to_csv(tmp_path / "prices.csv", index=False)
    return ["--data", tmp_path / "prices.csv", *COSTS]


def test_a_search_a_holdout_claims_and_a_journal_need_only_flags(trending, tmp_path):
    journal = ["--journal", tmp_path / "trials.db"]
    probation("run", CROSS, *trending, "--param", "fast=7", "--timeout", "0", *journal)
    search = ["--grid", "fast=2,5", "--grid", "slow=[20, 30]", "--holdout", "0.25"]
    outcome = probation(
        "verify", CROSS, *trending, *search, "--claim", "sharpe=9", *journal, *SMALL
    )
    inputs = json.loads(outcome.stdout)["inputs"]
    assert inputs["trials"] == {"count": 5, "basis": "journalled", "looks": 2}
    assert (inputs["holdout"], statuses(outcome)["claims"]) == (450, "fail")


def test_a_walk_forward_runs_in_timed_workers(trending):
    search = ["--grid", '{"fast": [2, 5], "slow": [20]}', "--walk-forward", "1y,300", "--gap", "5"]
    outcome = probation("verify", CROSS, *trending, *search, "--prior-trials", "0", *SMALL[2:])
    folds = json.loads(outcome.stdout)["inputs"]["search"]["folds"]
    # 2015-01-05 to 2016-01-04 has 261 weekdays.
    assert (outcome.exit_code, folds[0]) == (0, [[0, 261], [266, 566]])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grid", "fast=2,5", "--n-trials", "3"], "--prior-trials"),
        (["--prior-trials", "3"], "--n-trials"),
        (["--walk-forward", "1y"], "TRAIN,TEST"),
        (["--gap", "5"], "--walk-forward"),
        (["--grid", "{fast"], "not valid JSON"),
        (["--grid", "fast="], "no value"),
        (["--grid", "fast=5:20"], "looks like a range"),
        (["--holdout", "2016"], "2016-01-01, or 2016bars"),
        (["--holdout", "2016bars"], "holdout=2016 leaves too few"),
        (["--claim", "sharp=2"], "sharpe"),
    ],
    ids=str,
)
def test_search_flags_that_make_no_sense_are_refused(trending, flags, message):
    outcome = probation("verify", CROSS, *trending, *flags, *SMALL)
    assert outcome.exit_code == 2
    assert message in json.loads(outcome.stdout)["error"]


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_gives_each_command_the_flags_that_it_has(name):
    _, command, _ = app.resolve_command(click.Context(app), [name])
    flags = flags_in(" ".join(o for p in command.params for o in p.opts + p.secondary_opts))
    listing, _, shared, own = (ROOT / "docs/reference/cli.md").read_text("utf-8").split("\n## ")
    rows = [line.split("|") for line in shared.splitlines() if line.startswith("| `")]
    promised = flags_in("".join(row[1] for row in rows if name in row[3].strip("` ").split()))
    assert promised == flags & flags_in("".join(row[1] for row in rows))
    entry = re.search(rf"^\|[^|]*`{name}[ `].*", listing, re.MULTILINE)[0]
    pages = [
        (ROOT / "docs/reference" / p).read_text("utf-8") for p in re.findall(r"\((\S+\.md)", entry)
    ]
    assert flags - promised <= flags_in(own if name == "verify" else "".join(pages))


def test_a_folder_is_refused_as_the_certificate_before_the_work(on_file, tmp_path):
    outcome = on_file(FLAT, *COSTS, "--out", tmp_path)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "it is a folder" in outcome.stderr


@pytest.mark.parametrize(
    "flags",
    [
        ["--n-trials", 50, "--n-trials=1"],
        ["--limits", "exposure.toml", "--limits", "loss.toml"],
        ["--dayfirst", "--monthfirst"],
    ],
)
def test_a_second_value_does_not_silently_replace_the_first(on_file, flags):
    outcome = on_file(FLAT, *COSTS, *flags)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert re.search(f"{flags[0]}.* was given more than once", outcome.stderr)


@pytest.mark.parametrize("output", ["--out", "--html"])
@pytest.mark.parametrize("flag", ["--sign", "--journal", "--data", "--model-file", "STRATEGY"])
def test_an_output_does_not_replace_an_input(on_file, tmp_path, monkeypatch, flag, output):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / ("s.py" if flag == "STRATEGY" else "kept")
    file.write_text(FLAT)
    named = [] if flag == "STRATEGY" else [flag, file]
    outcome = on_file(FLAT, *COSTS, *named, output, file.name, name=":signal")
    assert (outcome.exit_code, file.read_text()) == (2, FLAT)
    assert "both name it" in outcome.stderr
    assert flag in outcome.stderr


def test_a_folder_of_other_files_is_refused_before_the_work(on_file, tmp_path):
    outcome = on_file(FLAT, *COSTS, "--save", tmp_path)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "something other than a saved report" in outcome.stderr


def test_a_timeout_may_be_longer_than_the_system_can_wait(on_file):
    assert on_file(FLAT, *COSTS, "--timeout", "1e30", command="run").exit_code == 0


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert probation("--version").stdout == f"probation {project['version']}\n"


def test_a_recheck_names_the_flags_that_it_needs_and_those_that_it_ignores(on_file, tmp_path):
    (tmp_path / "a.csv").write_text("date,symbol,dividend\n2024-01-10,AAA,0.25\n")
    actions, saved = ("--actions", tmp_path / "a.csv"), tmp_path / "c.json"
    on_file(FLAT, *COSTS, *actions, "--max-calls", 10, "--out", saved)
    assert "--actions" in on_file(FLAT, "--recheck", saved).stderr
    again = on_file(FLAT, "--recheck", saved, *actions, "--param", "w=1")
    assert again.exit_code == 0
    assert "Ignored --param: " in again.stderr
