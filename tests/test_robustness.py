"""Odd input gives a result or one of our errors. benchmarks/fuzz.py tries many more seeds."""

import json
import shutil
import zipfile
from decimal import Decimal

import pytest

from backtester import (
    Agent,
    Dividend,
    GuardedTools,
    MarketData,
    ProbationError,
    RiskLimits,
    UsageError,
)
from backtester.agents.masks import Masks
from backtester.agents.replay.cassette import Cassette
from backtester.data.files import ReadOptions
from fuzzing import TARGETS, attempt, servers
from fuzzing.readers import BARS, CERTIFICATE, FRAME, PARAMS, REPORT, SEED, STRATEGY
from helpers import FREE, engine
from sandbox_helpers import loopback
from verify import (
    Certificate,
    CertificateError,
    GateError,
    keygen,
    recheck,
    require_pass,
    verify_strategy,
)
from verify.certificates.certificate import id_of, sealed
from verify.cli.input_files import actions_in, read_limits
from verify.fingerprints.saved import Fingerprints


def read_actions(path):
    return actions_in(path, ReadOptions())


SLOW = ("forged_recheck", "saved_report", "replay", "tools_", *servers.TARGETS)
MARKS = {"optuna_study": pytest.mark.heavy, **dict.fromkeys(servers.TARGETS, loopback)}


@pytest.mark.parametrize("name", [pytest.param(n, marks=MARKS.get(n, ())) for n in TARGETS])
def test_odd_input_gives_a_result_or_one_of_our_errors_and_never_a_pass(name):
    for seed in range(2 if name.startswith(SLOW) else 14):
        attempt(name, seed)


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param("optuna_study", 7, id="a damaged trial", marks=pytest.mark.heavy),
        pytest.param("prices_feather", 2540, id="a time past the year 9999"),
        pytest.param("saved_version_2", 1261, id="a bar length that is no number"),
        pytest.param("live_account", 1086, id="an equity whose square overflows"),
        pytest.param("saved_report", 5009, id="a saved open far below its low"),
        pytest.param("actions", 70041, id="a date outside the calendar"),
        pytest.param("saved_report", 70038, id="prices said to be in the time column"),
        pytest.param("forged_recheck", 110015, id="a window past the last bar"),
        pytest.param("forged_version_1", 130007, id="a Sharpe ratio past the largest float"),
    ],
)
def test_rare_damage_is_refused(name, seed):
    assert not attempt(name, seed)


@pytest.mark.parametrize("size", ["1e999999999", "1e-999999999", "0e-999999999", 10**100])
def test_a_number_that_would_take_all_the_memory_is_refused(size):
    with pytest.raises(UsageError, match="max_order_value is out of range"):
        RiskLimits(max_order_value=size)
    with pytest.raises(UsageError, match="amount is out of range"):
        Dividend("2024-01-02", "AAA", size)
    assert RiskLimits(max_order_value=5e-324).max_order_value == Decimal("5e-324")


def test_an_exponent_that_no_decimal_holds_is_refused(tmp_path):
    (tmp_path / "limits.toml").write_text("max_drawdown = 1e99999999999999999999")
    with pytest.raises(UsageError, match="is not TOML"):
        read_limits(tmp_path / "limits.toml")


@pytest.mark.parametrize(
    ("cells", "refusal"),
    [(",1,5", "5 cells where the table has 4"), ("1e999999999,", "A split is a ratio")],
)
def test_an_action_is_never_misread(tmp_path, cells, refusal):
    (tmp_path / "actions.csv").write_text(f"date,symbol,split,dividend\n2024-01-03,AAA,{cells}")
    with pytest.raises(UsageError, match=refusal):
        engine(BARS, {}, actions=read_actions(tmp_path / "actions.csv"))


def reissued(part, **changes):
    document = json.loads(json.dumps(CERTIFICATE))
    document[part] |= changes
    return Certificate(sealed(document | {"id": id_of(document["inputs"], document["verdict"])}))


def test_a_well_formed_certificate_with_odd_values_is_refused_in_words():
    with pytest.raises(CertificateError, match=r"damaged at \$\.inputs\.holdout"):
        recheck(reissued("inputs", holdout=3.0), STRATEGY, BARS)
    settings = CERTIFICATE["inputs"]["settings"] | {"fees": {"type": "BpsCommission"}}
    with pytest.raises(CertificateError, match="BpsCommission cannot be read"):
        recheck(reissued("inputs", settings=settings), STRATEGY, BARS)
    undated = reissued("about", issued="2024-01-02")
    with pytest.raises(GateError, match="its age is unknown"):
        require_pass(undated, STRATEGY, policy={"max_age_days": 10**5}, params=PARAMS)


def test_a_saved_folder_whose_manifest_does_not_fit_is_refused(tmp_path):
    folder = shutil.copytree(REPORT, tmp_path / "report")
    manifest = json.loads((folder / "manifest.json").read_bytes())
    next(iter(manifest["layout"]["columns"].values()))["close"] = 99
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(CertificateError, match="does not fit its tables"):
        recheck(folder, STRATEGY)


@pytest.mark.parametrize("alias", ["name", "arguments", "message", "Acme" * 500], ids=len)
def test_any_alias_leaves_the_tools_working(alias):
    answers = []

    def decide(tools):
        answers.extend([tools.get_account(), tools.cancel_order(order_id=7)])

    engine(BARS, Agent(decide, masks=Masks(SEED, names={"AAA": [alias]}))).run()
    assert (answers[0]["cash"], answers[1]["error"]["code"]) == (10_000, "unknown_order")


def test_json_that_is_nested_too_deeply_is_refused(tmp_path):
    deep, answers = "[" * 700 + "]" * 700, []
    arguments = f'{{"symbols": {deep}}}'
    engine(BARS, Agent(lambda tools: answers.append(tools.call("get_quotes", arguments)))).run()
    assert answers[0]["error"]["code"] == "invalid_arguments"
    document = sealed(CERTIFICATE | {"metrics": {"deep": json.loads(deep)}})
    (tmp_path / "deep.json").write_text(json.dumps(document))
    with pytest.raises(CertificateError, match="not valid JSON"):
        Certificate.load(tmp_path / "deep.json")


@pytest.mark.parametrize("path", ["~nobody-at-all/x", "a\0b", "a\ud800b/x", None], ids=ascii)
@pytest.mark.parametrize(
    "use",
    [
        *(Certificate.load, Cassette.load, Fingerprints.load, read_limits, read_actions, keygen),
        Cassette({}).save,
    ],
    ids=lambda use: use.__qualname__,
)
def test_a_path_that_leads_nowhere_is_one_of_our_errors(use, path):
    with pytest.raises(ProbationError):
        use(path)


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Certificate(CERTIFICATE).save("~draft.json")
    assert Certificate.load("~draft.json").id == CERTIFICATE["id"]


@pytest.mark.parametrize(
    ("first", "terms", "refusal"),
    [
        ("# coding: hex", 1, "not valid Python"),
        ("", 400, "from line 2 on is nested too deeply"),
        ("", 20_000, "not valid Python|nested too deeply"),  # newer parsers can read it
    ],
)
def test_code_that_cannot_be_read_is_refused_in_words(tmp_path, first, terms, refusal):
    (path := tmp_path / "mine.py").write_text(f"{first}\ndef signal(df): return 0{' + 0' * terms}")
    with pytest.raises(GateError, match=refusal) as caught:
        require_pass(Certificate(CERTIFICATE), path)
    assert "could not be checked" not in str(caught.value)


def test_arguments_nested_too_deeply_do_not_crash_the_guard(tmp_path):
    tools = GuardedTools(print, RiskLimits(), state=tmp_path / "guard.db")
    assert tools.call("place_order", "[" * 3000)["error"]["code"] == "invalid_arguments"


def test_a_zipped_file_needs_no_name(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "prices.zip", "w") as archive:
        archive.writestr("x.csv", FRAME.to_csv(index=False))
    path.write_bytes(path.read_bytes().replace(b"x.csv", b"\0.csv"))
    assert MarketData.from_csv(path).symbols == ("AAA", "BBB")


def test_a_huge_count_of_seeds_is_refused_before_it_takes_the_memory():
    with pytest.raises(UsageError, match="at most 10,000"):
        verify_strategy(
            lambda df, seed=0: df["close"] * 0, BARS.bars("AAA"), **FREE, n_seeds=10**12
        )
    assert attempt("forged_recheck", 5033)
