import copy
import json
import stat
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import exchange_calendars
import numpy as np
import pytest
from click.testing import CliRunner

from backtester import (
    BpsCommission,
    Engine,
    FixedBpsSlippage,
    LiveAccount,
    RiskLimits,
    Signal,
    UsageError,
)
from backtester.data.synthetic import planted_trend
from helpers import COSTS
from verify import (
    Certificate,
    CertificateError,
    GateError,
    keygen,
    require_pass,
    verify_run,
    verify_strategy,
    walk_forward,
)
from verify.certificates.certificate import id_of, sealed
from verify.cli import app

BARS = planted_trend(1000, seed=4, edge=0.002, memory=5)
LIMITS = RiskLimits(max_gross_exposure=1, max_drawdown=0.5)
TERMS = {**COSTS, "max_calls": 10, "limits": LIMITS}
PARAMS = {"lookback": 5}
TRUSTING = {"accept": ["trained_until"]}
CODE = """\
import numpy as np

from backtester import TargetEvent


def signal(df, lookback=20):
    return np.where(df["close"] > df["close"].shift(lookback), 0.9, 0)


class Trend:
    def __init__(self, lookback=20):
        self.lookback, self.long = lookback, False

    def on_market_event(self, event, data):
        try:
            closes = data.array("ASSET", self.lookback + 1)
        except Exception:
            return None
        was, self.long = self.long, bool(np.diff(closes).sum() > 0)
        if was != self.long:
            return TargetEvent(event.timestamp, {"ASSET": 0.9 * self.long})
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("gate") / "strategy.py"
    path.write_text(CODE)
    return path


def certify(strategy, bars=BARS, **changes):
    terms = {**TERMS, "params": PARAMS, "n_trials": 1, "holdout": 600, **changes}
    return verify_strategy(strategy, bars, **terms).certificate


@pytest.fixture(scope="module")
def good(file):
    return certify(file)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return keygen(tmp_path_factory.mktemp("keys") / "desk.key")


def refusal(certificate, strategy, *more, params=PARAMS, **options):
    with pytest.raises(GateError) as caught:
        require_pass(certificate, strategy, *more, params=params, **options)
    return caught.value.reasons


def reissued(certificate, edit):
    """As if it had been issued with other facts."""
    document = certificate.to_dict()
    edit(document)
    document["id"] = id_of(document["inputs"], document["verdict"])
    return Certificate(sealed(document))


def test_a_certified_strategy_gets_its_limits_and_parameters(good, file, keys, tmp_path):
    good.save(tmp_path / "cert.json", sign=keys[0])
    for key in (None, keys[1], keys[1].read_text(), keys[1].read_text().encode("utf-16")):
        approval = require_pass(tmp_path / "cert.json", file, key, params=PARAMS)
        assert (approval.limits, approval.params) == (LIMITS, PARAMS)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"claims": {"sharpe": 9}}, "The verdict is NEEDS_MORE_EVIDENCE, by claims"),
        ({"fees": BpsCommission(0.5), "slippage": FixedBpsSlippage(0.25)}, "It paid 0.75 bps"),
        ({"holdout": None}, "Nothing was tested out of sample"),
        ({"limits": RiskLimits(max_drawdown=0.5)}, "No exposure limit"),
        ({"limits": RiskLimits(max_position_weight=1)}, "No loss limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_condition_alone_refuses(file, changes, reason):
    (only,) = refusal(certify(file, **changes), file)
    assert reason in only


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"years": 0.8}, "0.8 years of the 1 year needed: 73 more days"),
        ({"total_return": -0.01}, "returns -1.0% after costs"),
        # (1.6449 / 1.2816)² - 1 = 0.647 of two years.
        ({"confidence": 0.9, "years": 2}, "about 1.29 years more"),
        ({"confidence": 0.98, "looks": 3}, "94.1% after 3 looks"),
        ({"confidence": None}, "no further history would be enough"),
        ({"sharpe": 1.0, "baseline_sharpe": 1.0}, "does not beat buy-and-hold's 1.00"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_out_of_sample_condition_alone_refuses_and_says_what_is_missing(
    good, file, facts, reason
):
    short = reissued(good, lambda document: document["run"]["out_of_sample"][0].update(facts))
    (only,) = refusal(short, file)
    assert reason in only


def test_an_undeclared_trial_count_refuses_even_an_edge_that_survives_a_thousand(file):
    strong = certify(file, planted_trend(1000, seed=4, edge=0.004, memory=5), n_trials=None)
    (only,) = refusal(strong, file)
    assert "neither declared nor journalled" in only


def test_a_breach_alone_refuses(good, file):
    (only,) = refusal(reissued(good, lambda document: document["run"].update(breaches=1)), file)
    assert "Breaches of its risk limits: 1," in only
    tripped = certify(file, limits=RiskLimits(max_gross_exposure=1, max_daily_loss=0.001))
    assert only in refusal(tripped, file)


def test_the_out_of_sample_facts_are_those_of_the_holdout_alone(file):
    report = verify_strategy(file, BARS, params=PARAMS, n_trials=1, holdout=100, **TERMS)
    (window,) = report.certificate.to_dict()["run"]["out_of_sample"]
    own, market = (run.equity.iloc[-101:] for run in (report.result, report.result.baseline))
    assert window["fills"] == (report.result.trades["timestamp"] > own.index[0]).sum()
    assert window["years"] == pytest.approx(100 / 252)
    assert window["total_return"] == pytest.approx(own.iloc[-1] / own.iloc[0] - 1)
    for name, equity in (("sharpe", own), ("baseline_sharpe", market)):
        returns = equity.pct_change()
        assert window[name] == pytest.approx(returns.mean() / returns.std() * 252**0.5)
    assert len(refusal(report.certificate, file)) >= 2


def test_a_walk_forward_or_a_training_cutoff_is_out_of_sample_too(file):
    grid = {"lookback": [4, 5]}
    report = walk_forward(file, BARS, grid, train=200, test=400, prior_trials=3, **TERMS)
    assert require_pass(report.certificate, file, params=report.params).params == report.params
    cutoff = certify(file, holdout=None, n_trials=2, trained_until="2015-5-31")
    assert "It rests on your word" in refusal(cutoff, file)[0]
    assert require_pass(cutoff, file, policy=TRUSTING, params=PARAMS)
    looks = [c.to_dict()["run"]["out_of_sample"][0]["looks"] for c in (report.certificate, cutoff)]
    assert looks == [4, 2]


def test_one_character_of_code_or_one_parameter_refuses(good, file, tmp_path):
    (tmp_path / "edited.py").write_text(CODE.replace(" > df", " >= df"))
    assert "not the code that was certified" in refusal(good, tmp_path / "edited.py")[0]
    for params in ({"lookback": 6}, {"lookback": 5.0}, None):
        (only,) = refusal(good, file, params=params)
        assert 'those certified are {"lookback": 5}' in only


def test_a_notebook_class_or_its_run_matches_the_same_class_in_a_file(file, tmp_path):
    cell = {"__name__": "__main__"}
    for statement in CODE.split("\n\n\n"):  # no source is kept, as in a bare interpreter
        exec(statement, cell)
    result = Engine(BARS, cell["Trend"](5), initial_cash=100_000, limits=LIMITS, **COSTS).run()
    by_run = verify_run(result, n_trials=1, max_calls=10, trained_until="2015-06-30").certificate
    (tmp_path / "edited.py").write_text(CODE.replace("0.9 *", "0.8 *"))
    for certificate in (certify(cell["Trend"]), by_run):
        assert require_pass(certificate, f"{file}:Trend", policy=TRUSTING, params=PARAMS)
        assert require_pass(certificate, cell["Trend"](5), policy=TRUSTING)
        assert refusal(certificate, f"{tmp_path / 'edited.py'}:Trend", policy=TRUSTING)
        assert refusal(certificate, cell["Trend"](6), policy=TRUSTING, params=None)


def test_a_signal_must_keep_its_schedule():
    def signal(df):
        return 0.9 * (df["close"] > df["close"].shift(5))

    certificate = certify(signal, params=None, rebalance="monthly")
    assert require_pass(certificate, signal).rebalance == "monthly"
    assert "rebalance='monthly'" in refusal(certificate, Signal(signal), params=None)[0]


def test_a_model_file_must_be_the_certified_one(file, tmp_path):
    model = tmp_path / "model.bin"
    model.write_text("1")
    certificate = certify(file, model_files=[model], trained_until="2015-03-01")
    assert require_pass(certificate, file, policy=TRUSTING, params=PARAMS, model_files=[model])
    model.write_text("2")
    for files in ([model], []):
        assert "model files" in refusal(certificate, file, model_files=files)[0]


def edits_of(value):
    """Every way to change one leaf, drop one member, or add one."""
    if not isinstance(value, dict | list):
        text = isinstance(value, str) and value[:-1] + "ab"[value.endswith("a")]
        yield text or (not value if isinstance(value, bool) else (value or 0) + 1)
        return
    yield {**value, "more": 1} if isinstance(value, dict) else [*value, 1]
    for key in value if isinstance(value, dict) else range(len(value))[:1]:
        shorter = copy.copy(value)
        del shorter[key]
        yield shorter
        for edit in edits_of(value[key]):
            changed = copy.copy(value)
            changed[key] = edit
            yield changed


def test_an_edit_to_any_field_of_a_signed_certificate_refuses(good, keys):
    namespace = {}
    exec(CODE, namespace)
    signed = good.signed(keys[0]).to_dict()
    assert require_pass(Certificate(signed), namespace["signal"], keys[1], params=PARAMS)
    edits = list(edits_of(signed))
    assert len(edits) > 150
    for edited in edits:
        if edited.keys() >= {"digest", "signature"} and edited["digest"] == signed["digest"]:
            edited = {**edited, **sealed(edited)}  # a forger can redo the digest
        assert refusal(Certificate(edited), namespace["signal"], keys[1])


def test_an_edit_is_refused_without_a_key_too(good, file, tmp_path):
    edited = good.to_dict()
    edited["run"]["cost_bps"] = 7
    (tmp_path / "cert.json").write_text(json.dumps(edited))
    assert "digest does not match" in refusal(tmp_path / "cert.json", file)[0]
    with pytest.raises(CertificateError, match="changed after it was issued"):
        Certificate.load(tmp_path / "cert.json")


def test_the_signature_must_be_that_keys(good, file, keys, tmp_path):
    other, _ = keygen(tmp_path / "other.key")
    assert "not signed" in refusal(good, file, keys[1])[0]
    assert "another key" in refusal(good.signed(other), file, keys[1])[0]
    assert "not a public key" in refusal(good.signed(keys[0]), file, keys[0])[0]
    assert refusal(good.signed(keys[0]), file, "")


def test_a_private_key_is_owner_only_and_never_overwritten(keys):
    secret = keys[0].read_bytes()
    assert stat.S_IMODE(keys[0].stat().st_mode) == 0o600
    for path in (keys[0], keys[0].with_suffix(".pem")):
        with pytest.raises(UsageError, match="never overwritten"):
            keygen(path)
    assert keys[0].read_bytes() == secret
    assert sorted(keys[0].parent.iterdir()) == sorted(keys)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("min_cost_bps = 7", "at least 7"),
        ("", "is empty"),
        ("min_years = 5", "of the 5 years needed"),
        ("min_fills = 999", "short of 999"),
        ("min_return = 50", "over +5000.0%"),
        ("min_confidence = 0.99999999", "confidence that it has alpha"),
        ("min_sharpe_margin = 9", "by over 9"),
        ("min_year = 2", "Did you mean 'min_years'"),
        ("min_years = nan", "min_years"),
        ("min_confidence = 95", "fraction"),
        ("require_limits = 0", "true or false"),
        ("min_years 2", "not TOML"),
    ],
)
def test_a_policy_changes_a_threshold_or_is_itself_refused(good, file, tmp_path, line, reason):
    (tmp_path / "policy.toml").write_text(line, encoding="utf-8-sig")
    (only,) = refusal(good, file, policy=tmp_path / "policy.toml")
    assert reason in only


def test_a_policy_can_relax_a_condition_and_set_an_age(good, file):
    assert require_pass(
        certify(file, limits=None), file, None, {"require_limits": False}, params=PARAMS
    )
    policy = {"max_age_days": Decimal(30)}
    assert require_pass(good, file, policy=policy, params=PARAMS)
    for days, reason in ((31, "31.0 days old"), (-5, "in the future")):
        issued = (datetime.now(UTC) - timedelta(days=days)).isoformat()
        aged = reissued(
            good, lambda document, issued=issued: document["about"].update(issued=issued)
        )
        assert reason in refusal(aged, file, policy=policy)[0]


@pytest.mark.parametrize(
    "content",
    ["", "[]", "{}", '{"schema": "probation/strategy-verdict/2"}', "[" * 10**5, "NaN"],
    ids=lambda content: content[:40],
)
def test_the_gate_fails_closed_on_what_it_cannot_read(good, file, tmp_path, content):
    (tmp_path / "cert.json").write_text(content)
    assert "cert.json" in refusal(tmp_path / "cert.json", file)[0]


def test_the_gate_fails_closed_on_a_missing_or_broken_input(good, file, tmp_path):
    twice = json.dumps(good.to_dict()).replace("{", '{"verdict": "REJECT", ', 1)
    (tmp_path / "twice.json").write_text(twice)
    (tmp_path / "broken.py").write_text("raise SystemExit(0)")
    assert "a key twice" in refusal(tmp_path / "twice.json", file)[0]
    assert "Cannot read" in refusal(tmp_path / "none.json", file)[0]
    assert "not a NoneType" in refusal(None, file)[0]
    assert refusal(good, tmp_path / "broken.py")
    assert refusal(good, None)


def test_the_command_line_alone_reaches_the_gate(file, tmp_path, monkeypatch):
    def probation(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    BARS.to_csv("prices.csv", index=False)
    (tmp_path / "rule.py").write_text(CODE)
    (tmp_path / "limits.toml").write_text("max_gross_exposure = 1\nmax_drawdown = 0.5")
    assert [probation("keygen").exit_code for _ in range(2)] == [0, 2]
    verified = probation(
        "verify rule.py --data prices.csv --fee-bps 1 --slippage-bps 5 --limits limits.toml "
        "--grid lookback=5 --walk-forward 200,400 --journal trials.db --sign probation.key "
        "--out cert.json --html report.html --save kept --timeout 0 --max-calls 10 --json"
    )
    (tmp_path / "printed.json").write_text(verified.stdout)
    assert verified.exit_code == 0
    assert "<html" in (tmp_path / "report.html").read_text(encoding="utf-8")
    gate = "gate {} rule.py --public-key probation.pub --param lookback={}"
    for certificate in ("cert.json", "kept", "printed.json"):
        assert probation(gate.format(certificate, 5)).exit_code == 0
    refused = probation(gate.format("cert.json", 6) + " --json")
    assert (refused.exit_code, len(json.loads(refused.stdout)["reasons"])) == (1, 1)
    assert probation(gate.format("prices.csv", 5)).exit_code == 2
    assert probation("recheck kept rule.py --timeout 0").exit_code == 0
    BARS.assign(volume=1e6).to_csv("fresh.csv", index=False)
    again = probation("verify rule.py --recheck cert.json --data fresh.csv --timeout 0")
    assert (again.exit_code, "The data differs" in again.stdout) == (1, True)


def test_an_approval_knows_the_last_session_of_a_month_from_its_calendar():
    def at_month_ends(df):
        ends = df.groupby(df.index.to_period("M")).tail(1).index
        return (df["close"] > df["close"].shift(5)) * np.where(df.index.isin(ends), 0.5, 0.9)

    sessions = exchange_calendars.get_calendar("XNYS", start="2022", end="2025").sessions
    days = sessions[sessions <= "2024-03-28"][-300:]  # the next day is Good Friday
    bars = planted_trend(300, edge=0.005, memory=5).drop(columns="timestamp").set_axis(days)
    bars.iloc[-2:, :4] *= 1.05
    certificate = certify(at_month_ends, bars[:-2], params={}, holdout=0.5, calendar="XNYS")
    approval = require_pass(certificate, at_month_ends, policy={"min_years": 0.5})

    def shares(table, **options):
        account = LiveAccount(10_000, 10_000, {}, [], {"ASSET": 100}, table.index[-1])
        (order,) = approval.next_orders(at_month_ends, table, account, **options)
        return round(order.quantity)

    assert (shares(bars[:-1]), shares(bars)) == (90, 50)
    with pytest.raises(GateError, match="certified calendar"):
        shares(bars, calendar="XLON")


def test_a_mistake_in_the_inputs_is_told_its_remedy(good, file, tmp_path):
    assert "before the strategy" in refusal(file, good)[0]
    assert "probation keygen" in refusal(good, file, tmp_path / "none.pub")[0]
    missing = tmp_path / "none.toml"
    assert refusal(good, file, None, missing) == [
        f"Cannot read {missing}: No such file or directory. Check the path."
    ]


def test_a_reason_of_two_lines_stays_one_item_of_the_list():
    assert str(GateError(["One.\nMore.", "Two."])).endswith("\n- One.\n  More.\n- Two.")
