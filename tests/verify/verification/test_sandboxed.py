"""A sandboxed command's verdict, and its way through the gate to a guarded broker."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from backtester import Agent, Command, Model, UsageError
from backtester.agents.mcp.server import server_of
from backtester.agents.model import called_elsewhere
from backtester.agents.web.server import Answer
from backtester.data.synthetic import bars_of
from forward_helpers import dated
from helpers import COSTS, day, market
from sandbox_helpers import (
    LIMITS,
    PYTHON,
    MockBroker,
    agent_in,
    chat,
    holding,
    loopback,
    provider,
    sandboxed,
    waves,
)
from verify import GateError, recheck, require_pass, verify_agent, verify_forward
from verify.cli import app
from verify.cli import guard as guard_command

pytestmark = [loopback, sandboxed]

TERMS = {**COSTS, "n_trials": 1, "max_calls": 10, "limits": LIMITS}
POLICY = {"min_years": 0.25}
BARS = waves()
SHORT = BARS[:3]

TRADES = """
closes = [bar["close"] for bar in call("get_bars", symbol="ACME", count=6)["bars"]]
wanted, held = WANTED, call("get_positions")["positions"]
if wanted and not held:
    call("place_order", symbol="ACME", side="buy", notional=50_000)
elif held and not wanted:
    call("place_order", symbol="ACME", side="sell", quantity=held[0]["quantity"])
"""
ASKS = TRADES.replace(
    "WANTED", 'ask(json.dumps(closes))["choices"][0]["message"]["content"] == "y"'
)


def follows_the_trend(path, body):
    closes = json.loads(body["messages"][0]["content"])
    return chat("y" if closes[-1] > closes[0] else "n", "fake-1-2014-06-01")


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    """An agent that asks its model, and its report. The model's cutoff is before the bars."""
    home = tmp_path_factory.mktemp("certified")
    agent = agent_in(home / "agent", ASKS, model=Model(called_elsewhere, "fake-1"))
    agent = replace(agent, every="week", cassette=home / "run.jsonl")
    with pytest.MonkeyPatch.context() as patch, provider(patch, follows_the_trend):
        return agent, verify_agent(agent, BARS, model_cutoff="2014-06-30", **TERMS)


@pytest.fixture
def moved(certified, tmp_path, monkeypatch):
    """A copy of the certified agent's folder, which is now the working one."""
    shutil.copytree(certified[0].decide.folder, tmp_path / "live")
    monkeypatch.chdir(tmp_path / "live")
    return tmp_path / "live"


def test_it_passes_after_its_models_cutoff_and_names_what_was_not_checked(certified):
    agent, report = certified
    assert (report.verdict.passed, report.check("causality").status) == (True, "pass")
    document = report.certificate.to_dict()
    assert document["inputs"]["agent"]["sandbox"]["models"] == ["fake-1-2014-06-01"]
    kinds = {assumption["kind"] for assumption in document["assumptions"]}
    assert {"model", "model_cutoff", "hindsight", "packages"} <= kinds
    assert require_pass(report.certificate, agent, policy=POLICY).limits == LIMITS
    assert recheck(report.certificate, agent, BARS)  # with no provider


def test_the_same_recording_earns_no_pass_without_a_cutoff(certified):
    report = verify_agent(certified[0], BARS, **TERMS)
    assert "may remember" in report.check("causality").summary
    assert not report.verdict.passed
    assert "cassette" in [each["kind"] for each in report.certificate.to_dict()["assumptions"]]


def test_the_gate_and_the_guard_know_it_in_another_folder_and_refuse_any_other(certified, moved):
    certificate, command = certified[1].certificate, Command(PYTHON, sandbox=True)
    (moved / "guard.db.new").write_text("a new file changes nothing, since it is not shown")
    approval = require_pass(certificate, command, policy=POLICY)
    assert require_pass(certificate, moved, policy=POLICY)
    for other, cause in (
        (Command([*PYTHON, "--bold"], sandbox=True), "Its command is"),
        (Command(PYTHON, sandbox=True, env={"MODE": "bold"}), "Its env is"),
        (Agent(command, model=Model(called_elsewhere, "fake-2")), "Its model is"),
    ):
        with pytest.raises(GateError, match=cause):
            require_pass(certificate, other, policy=POLICY)
    (moved / "agent.py").write_text("pass")
    with pytest.raises(GateError, match=r"certified: agent\.py"):
        approval.guard(command, MockBroker(), state="guard.db")


def test_the_guard_runs_its_turn_live_and_refuses_it_once_edited(certified, moved, monkeypatch):
    certified[1].certificate.save("cert.json")
    (moved / "policy.toml").write_text("min_years = 0.25")
    broker = MockBroker()
    served = server_of([], lambda name, arguments: Answer(broker(name, arguments)))
    monkeypatch.setattr(guard_command, "started_by", lambda words: served)
    flags = "guard --certificate cert.json --policy policy.toml --state guard.db --server mock"
    words = [*flags.split(), "--profile", "probation", "--sandbox", "--", *PYTHON]
    with provider(monkeypatch, follows_the_trend):
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    with provider(monkeypatch, lambda *_: chat("y", "fake-1-2031-01-01")):
        assert "was certified with fake-1-2014-06-01" in CliRunner().invoke(app, words).stderr
    (moved / "agent.py").write_text("pass")
    assert CliRunner().invoke(app, words).exit_code == 1
    assert broker.orders == [{"symbol": "ACME", "side": "buy", "notional": 50_000}]


def test_a_command_that_calls_no_model_needs_no_cutoff_but_must_beat_shuffles(tmp_path, capsys):
    code, bars = TRADES.replace("WANTED", "closes[-1] > closes[0]"), waves(1, 4, 0.015)
    report = verify_agent(agent_in(tmp_path, code + "print('done')", every="week"), bars, **TERMS)
    assert report.verdict.passed
    assert capsys.readouterr().err.count("done") == 8  # the real turns alone
    twin = holding(lambda tools, closes, held: closes[-1] > closes[0])
    in_process = verify_agent(twin, bars, **TERMS)
    own, expected = (each.check("shuffled_markets") for each in (report, in_process))
    assert (own.status, len(set(own.evidence["scores"]))) == ("pass", 10)
    assert own.evidence == expected.evidence


@pytest.mark.heavy
def test_a_command_that_ignores_its_model_is_shuffled_with_canned_replies(tmp_path, monkeypatch):
    code = TRADES.replace("WANTED", 'ask(json.dumps(closes))["choices"] and closes[-1] > closes[0]')
    agent = agent_in(tmp_path, code, model=Model(called_elsewhere, "fake-1"), every="week")
    asked = []
    with provider(monkeypatch, lambda *call: asked.append(call) or follows_the_trend(*call)):
        report = verify_agent(agent, waves(1, 4, 0.015), model_cutoff="2014-06-30", **TERMS)
    assert (report.verdict.passed, report.check("shuffled_markets").status) == (True, "pass")
    assert len(asked) == 8  # the real turns alone


def test_a_dated_table_is_held_data_unless_it_ends_by_the_cutoff(tmp_path, capsys):
    agent = agent_in(tmp_path, "pass")
    (tmp_path / "notes.csv").write_text("2014-01-02,up\n2014-01-03,down\n2014-01-06,up\n")
    earlier = verify_agent(agent, SHORT[:2], model_cutoff="2014-06-30", **TERMS)
    assert earlier.check("causality").status == "pass"
    (tmp_path / "notes.csv").write_text("2014-01-02,up\n2014-01-03,down\n2015-01-06,up\n")
    later = verify_agent(agent, SHORT[:2], model_cutoff="2014-06-30", **TERMS)
    assert later.check("causality").status == "skip"
    assert "notes.csv (a table of 3 dates)" in later.check("held_data").summary
    assert "This run cannot pass" in capsys.readouterr().err


def test_a_declared_model_file_is_taken_on_trust_but_a_dated_table_is_no_model(tmp_path):
    agent, file = agent_in(tmp_path, "pass"), tmp_path / "model.bin"
    terms = {**TERMS, "model_cutoff": "2014-06-30", "model_files": [file]}
    file.write_bytes(bytes(range(256)))
    report = verify_agent(agent, SHORT[:2], **terms)
    assert report.check("causality").status == "pass"
    with pytest.raises(GateError, match="trained_until"):
        require_pass(report.certificate, agent, model_files=[file])
    file.write_text("2015-01-05,up\n2015-01-06,down\n2015-01-07,up\n")
    assert verify_agent(agent, SHORT[:2], **terms).check("causality").status == "skip"


def test_a_date_typed_among_the_judged_bars_earns_no_pass_unless_vouched_for(tmp_path):
    agent = agent_in(tmp_path / "agent", "SELL_ON = '2015-01-06'", cassette=tmp_path / "run.jsonl")
    assert not verify_agent(agent, SHORT, **TERMS).check("typed_dates").ceiling.passed
    vouched = verify_agent(agent, SHORT, **TERMS | {"vouch": ["dates"]})
    assert vouched.check("typed_dates").status == "pass"
    with pytest.raises(GateError, match="dates typed into the code"):
        require_pass(vouched.certificate, agent)


def test_a_denied_call_is_reported_as_the_reason_that_it_never_traded(tmp_path):
    report = verify_agent(agent_in(tmp_path, "ask('', web_search_options={})"), SHORT[:2], **TERMS)
    assert (
        "denied, first for the field 'web_search_options'" in report.check("model_requests").summary
    )
    assert "the sandbox denied its model calls" in report.certificate.to_dict()["headline"]


def test_a_winner_typed_in_earns_no_pass_but_timing_a_named_symbol_does(certified, tmp_path):
    random = np.random.default_rng(2)
    other = bars_of(random.normal(0, 0.004, 100), 0.004, random).assign(symbol="OTHER")
    timed = verify_agent(certified[0], pd.concat([BARS, other]), model_cutoff="2014-06-30", **TERMS)
    assert timed.check("named_symbols").status == "pass"
    winner = bars_of(random.normal(0.004, 0.004, 100), 0.004, random).assign(symbol="ACME")
    holder = agent_in(tmp_path, TRADES.replace("WANTED", "True"), every="week")
    held = verify_agent(holder, pd.concat([winner, other]), **TERMS)
    assert [check.id for check in held.checks if not check.ceiling.passed] == ["named_symbols"]


def test_its_probation_is_served_in_the_sandbox_by_the_certified_files(tmp_path, capsys):
    code = "open('turns', 'a').write('x'); print(open('turns').read())"
    agent = agent_in(tmp_path / "agent", code + TRADES.replace("WANTED", "True"))
    rising = market(ACME=[100, (100, 101), (101, 103), (103, 104), (104, 106), (106, 107)])
    certificate = dated(verify_agent(agent, rising[:3], **TERMS).certificate)

    def serve(bars):
        now = day(bars - 1) + pd.Timedelta(hours=22)
        verify_forward(certificate, agent, rising[:bars], record=tmp_path / "record.db", now=now)

    capsys.readouterr()
    serve(4)
    serve(5)
    assert capsys.readouterr().err.split() == ["x", "xx"]
    agent_in(tmp_path / "agent", "pass")
    with pytest.raises(UsageError, match="not the certified agent"):
        serve(6)
