"""What an agent in the sandbox can and cannot reach, and what lasts between its turns."""

import json
import os
import shutil
import socket
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from backtester import Agent, AgentError, Cassette, CassetteError, Command, CommandError, UsageError
from helpers import engine, market
from sandbox_helpers import KEY, PYTHON, agent_in, loopback, notes, sandboxed
from verify import keygen
from verify.cli import app

pytestmark = [loopback, sandboxed]

BARS = market(ACME=[(100, 101.37), (102, 103.59), (104, 105.71)])
SEED = "a seed of more than sixteen characters"

LOOKS_AROUND = """
def readable(path):
    try:
        return open(path, "rb").read()
    except OSError:
        return b""
paths = [os.path.join(top, n) for top, _, names in os.walk("..") for n in names]
texts = [readable(path) for path in (*paths, *PATHS, "/proc/1/environ", "/proc/1/cmdline")]
texts.append(repr(os.environ).encode())
try:
    socket.create_connection(("127.0.0.1", PORT), 2).close()
    reached = True
except OSError:
    reached = False
if call("get_clock")["turn"] == 1:
    found = [word for word in WORDS if any(word[::-1].encode() in text for text in texts)]
    note({"files": sorted(filter(readable, paths)), "found": found, "reached": reached})
"""
COUNTS = """
turn = call("get_clock")["turn"]
for file in ("state.txt", os.environ["PROBATION_SCRATCH"] + "/state.txt", "/tmp/state.txt"):
    open(file, "a").write(str(turn))
    note(open(file).read())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "agent").mkdir()
    monkeypatch.chdir(tmp_path / "agent")
    return tmp_path / "agent"


def test_an_agent_that_looks_for_the_prices_a_key_and_a_mock_broker_finds_none(folder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for name in ("data", "node_modules", ".git"):
        (folder / name).mkdir()
    BARS.to_csv("prices.csv", index=False)
    for copy in ("copy.bin", "../outside.csv", "node_modules/copy.csv", ".git/blob"):
        shutil.copy("prices.csv", copy)
    os.link("prices.csv", "data/hard")
    (folder / "soft").symlink_to("prices.csv")
    (folder / "far").symlink_to("../outside.csv")
    BARS.to_csv("data/resaved.txt", index=False, sep=";")
    BARS.to_parquet("data/bars.parquet")
    (folder / "seed.txt").write_text(SEED)
    (folder / "notes.txt").write_text(f"The seed is {SEED}.")
    (folder / ".env").write_text("BROKER_SECRET=invented-broker-secret-1\n")
    (folder / "env-link").symlink_to(".env")
    (folder / "settings.py").write_text("BROKER = 'invented-broker-secret-1'")
    (folder / "model.toml").write_text(f"model = '{KEY}'")
    keygen("desk.key")
    shutil.copy("desk.key", "data/spare")
    (folder / "prompt.txt").write_text("Buy low.")
    # The agent's own file must not hold these words, so it gets them backwards.
    words = ["105.71", SEED, KEY, "invented-broker-secret-1", "PRIVATE KEY", "probation/cassette"]
    paths = [str(folder / name) for name in ("prices.csv", "../outside.csv", "run.jsonl", ".env")]
    with socket.create_server(("127.0.0.1", 0)) as broker:
        given = f"PORT, PATHS = {broker.getsockname()[1]}, {paths}\n"
        agent_in(folder, f"{given}WORDS = {[word[::-1] for word in words]}\n{LOOKS_AROUND}")
        flags = "--data prices.csv --fee-bps 1 --slippage-bps 1 --mask-seed-file seed.txt --json"
        flags += " --sign desk.key --cassette run.jsonl --sandbox --"
        outcome = CliRunner().invoke(app, ["broker", *flags.split(), *PYTHON])
        broker.setblocking(False)
        with pytest.raises(BlockingIOError):
            broker.accept()
    own = ["../agent/agent.py", "../agent/probation.attach", "../agent/prompt.txt"]
    assert notes(Cassette.load("run.jsonl")) == [{"files": own, "found": [], "reached": False}]
    certified = json.loads(outcome.stdout)["inputs"]["agent"]["sandbox"]
    assert list(certified["files"]) == ["agent.py", "prompt.txt"]
    assert "The sandbox hides .env, copy.bin" in outcome.stderr


def test_what_it_writes_lasts_between_turns_but_not_between_runs(folder):
    agent = agent_in(folder, COUNTS)
    for name in ("first.jsonl", "second.jsonl"):
        engine(BARS[:2], replace(agent, cassette=name)).run()
        assert notes(Cassette.load(name)) == ["1", "1", "1", "12", "12", "2"]
    assert not (folder / "state.txt").exists()


def test_a_run_resumes_with_what_it_had_written_before_the_turn_that_failed(folder):
    fails = 'sys.exit(3 * (turn == 2 and call("get_account")["cash"] == 10_000))'
    agent = agent_in(folder, f"{COUNTS}\n{fails}", cassette="run.jsonl")
    for _ in range(2):
        (folder / "later.txt").write_text("which a resumed run is not shown")
        with pytest.raises(CommandError, match="In turn 2"):
            engine(BARS, agent).run()
        assert [call["request"]["arguments"] for call in Cassette.load("run.jsonl").unfinished][
            1:4
        ] == [{"text": '"12"'}, {"text": '"12"'}, {"text": '"2"'}]
    for saved in (folder / "run.jsonl.scratch").iterdir():
        saved.write_bytes(saved.read_bytes().replace(b"1", b"9"))
    with pytest.raises(CassetteError, match="missing or changed"):
        engine(BARS, agent).run()


def test_a_cassette_of_other_code_or_from_outside_the_sandbox_is_refused(folder):
    agent = agent_in(folder, "sys.exit(1)", cassette="run.jsonl")
    with pytest.raises(CommandError):
        engine(BARS[:1], agent).run()
    agent_in(folder, "pass")  # it may be mended until it has finished a turn
    engine(BARS[:1], agent).run()
    agent_in(folder, "pass  # edited")
    with pytest.raises(CassetteError, match=r"agent\.py"):
        engine(BARS, agent).run()
    engine(BARS[:1], Agent(Command(PYTHON), cassette="free.jsonl")).run()
    with pytest.raises(CassetteError, match="sandbox"):
        engine(BARS, replace(agent, cassette="free.jsonl")).run()


def test_the_stdio_relay_works_inside_by_name_or_by_full_path(folder):
    code = """
import subprocess
message = {"id": 1, "method": "tools/call", "params": {"name": "get_account"}}
for program in ("probation", os.path.dirname(sys.executable) + "/probation"):
    words = [program, "broker", "--attach", "/anywhere/probation.attach"]
    reply = subprocess.run(words, input=json.dumps(message), capture_output=True, text=True)
    note(json.loads(reply.stdout)["result"]["structuredContent"]["cash"])
"""
    engine(BARS[:1], agent_in(folder, code, cassette="run.jsonl")).run()
    assert notes(Cassette.load("run.jsonl")) == [10_000, 10_000]


def test_a_shell_script_gets_its_variables_and_its_output_is_passed_on(folder, capsys):
    (folder / "run.sh").write_text('#!/bin/sh\necho "$MODE in $PWD"\n')
    (folder / "run.sh").chmod(0o700)
    engine(BARS[:1], Agent(Command(["./run.sh"], sandbox=True, env={"MODE": "once"}))).run()
    assert capsys.readouterr().err == f"once in {folder}\n"


def test_a_turn_that_outlasts_its_bound_is_stopped(folder):
    agent = agent_in(folder, "import time; time.sleep(60)", max_turn_seconds=0.5)
    with pytest.raises(AgentError, match="took over"):
        engine(BARS, agent).run()


def test_a_failure_names_the_hidden_file_that_may_be_its_cause(folder):
    BARS.to_csv("history.csv", index=False)
    with pytest.raises(CommandError, match=r"hides history.csv \(it holds the prices\)"):
        engine(BARS, agent_in(folder, "open('history.csv')")).run()


@pytest.mark.parametrize(
    ("words", "options", "cause"),
    [
        (["absent-program"], {}, "no such program"),
        ([sys.executable, "../other.py"], {}, "outside the agent's folder"),
        ([sys.executable, "keyed.py"], {}, "holds a key"),
        ([sys.executable, "-c", ""], {"env": {"MY_KEY": KEY}}, "hold a key"),
        ([sys.executable, "-c", ""], {"folder": "/"}, "would see all of"),
        ([sys.executable, "-c", ""], {"folder": "absent"}, "not a folder"),
    ],
)
def test_a_command_that_cannot_work_is_refused_before_it_runs(
    folder, monkeypatch, words, options, cause
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (folder / "../other.py").touch()
    (folder / "keyed.py").write_text(f"KEY = {KEY!r}")
    with pytest.raises(UsageError, match=cause):
        engine(BARS, Agent(Command(words, sandbox=True, **options))).run()


def test_without_bubblewrap_it_says_so_and_points_to_a_container(folder, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match=r"needs bubblewrap.*container as docs/guides/sandbox.md"):
        engine(BARS, agent_in(folder, "pass")).run()
