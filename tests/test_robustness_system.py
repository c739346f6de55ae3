"""A full disk, Ctrl-C, and systems that lack what Linux has."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from backtester import Agent, LiveGuard, ProbationError, RiskLimitError, RiskLimits
from backtester.agents.replay.cassette import Cassette
from backtester.core.writing import write_atomically, write_folder
from fuzzing.readers import BARS, FORMATS, FRAME
from helpers import COSTS, FIXTURES, buy, day, engine
from verify import keygen, verify_strategy
from verify.features import folder as replay_folder
from verify.fingerprints.saved import Fingerprints
from verify.trials.journal import Journal, JournalError, Trial

resource = pytest.importorskip("resource")


@contextlib.contextmanager
def room_for(size):
    """No file can grow past this many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def writers():
    report = verify_strategy(lambda df: df["close"] * 0, BARS, **COSTS, max_calls=10)
    recording = replay_folder.read(FIXTURES / "replay-v1/saved")
    return {
        "certificate": report.certificate.save,
        "page": report.to_html,
        "folder": report.save,
        "cassette": Cassette({}).save,
        "table": lambda path: engine(BARS, {}).run().to_csv("equity", path),
        "fingerprints": Fingerprints.load(FORMATS / "fingerprints-1.json").save,
        "key": keygen,
        "replay": lambda path: replay_folder.write(path, recording),
    }


@pytest.mark.parametrize(
    "name", ["certificate", "page", "folder", "cassette", "table", "fingerprints", "key", "replay"]
)
def test_a_full_disk_or_ctrl_c_leaves_what_was_there(writers, name, tmp_path, monkeypatch):
    write = writers[name]
    write(tmp_path / "old")
    before = contents(tmp_path)
    path = tmp_path / ("new" if name in ("key", "replay") else "old")  # these never overwrite
    with pytest.raises(ProbationError, match="Cannot write"), room_for(20):
        write(path)
    assert contents(tmp_path) == before
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(path)
    assert contents(tmp_path) == before


def test_ctrl_c_just_after_the_old_folder_is_moved_aside_puts_it_back(tmp_path, monkeypatch):
    write_folder(tmp_path / "report", {"a": "old"})
    before, rename = contents(tmp_path), Path.rename

    def then_interrupt(path, to):
        monkeypatch.undo()
        interrupt(rename(path, to))

    monkeypatch.setattr(Path, "rename", then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path / "report", {"a": "new"}, overwrite=True)
    assert contents(tmp_path) == before


def test_without_hard_links_a_new_file_is_whole_and_overwrites_nothing(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", unsupported)
    write_atomically(tmp_path / "key", "first", overwrite=False)
    with pytest.raises(ProbationError, match="exists"):
        write_atomically(tmp_path / "key", "second", overwrite=False)
    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_atomically(tmp_path / "other", "third", overwrite=False)
    assert contents(tmp_path) == {tmp_path / "key": b"first"}


def test_a_recording_that_fills_the_disk_keeps_whole_lines_and_resumes(tmp_path):
    agent = Agent(lambda tools: tools.get_account(), cassette=tmp_path / "whole")
    engine(BARS, agent).run()
    whole, agent = agent.cassette.read_bytes(), replace(agent, cassette=tmp_path / "cut")
    with pytest.raises(ProbationError, match="Cannot write"), room_for(len(whole) - 5):
        engine(BARS, agent).run()
    assert agent.cassette.read_bytes().splitlines() == whole.splitlines()[:-1]
    engine(BARS, agent).run()
    assert agent.cassette.read_bytes() == whole


def test_a_journal_on_a_full_disk_keeps_its_trials_and_writes_the_rest_later(tmp_path):
    journal, trials = Journal(tmp_path / "trials.db"), [Trial(k, k, {}, 0, 1) for k in "ab"]
    journal.record(BARS, trials[:1])
    with pytest.raises(JournalError, match="disk has room"), room_for(5_000):
        journal.record(BARS, trials[1:])
    assert list(Journal(journal.path).to_frame()["key"]) == ["a"]
    assert list(journal.to_frame()["key"]) == ["a", "b"]


def test_a_guard_on_a_full_disk_sends_nothing_and_keeps_its_count(tmp_path):
    sent, now = [], datetime(2024, 1, 2, 12, tzinfo=UTC)
    account = {"as_of": now, "cash": 900, "equity": 900, "positions": {}, "open_orders": []}
    options = {"account": lambda: account | {"prices": {"AAA": 9}}, "clock": lambda: now}
    guard = LiveGuard(
        sent.append, RiskLimits(max_orders_per_day=2), state=tmp_path / "g", **options
    )
    guard.place(buy(1)(day(1)))
    with pytest.raises(RiskLimitError, match="has room"), room_for(5_000):
        guard.place(buy(2)(day(1)))
    guard.place(buy(3)(day(1)))
    with pytest.raises(RiskLimitError, match="max_orders_per_day"):
        guard.place(buy(4)(day(1)))
    assert [order.quantity for order in sent] == [1, 3]


STUCK = """\
import os, time

def signal(df, n=1):
    os.write(2, b"started\\n")
    time.sleep(600)
"""
VERIFY = ["verify", "strategy.py", "--data", "bars.csv", "--slippage-bps", "1", "--fee-bps", "1"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    FRAME.to_csv("bars.csv", index=False)
    return tmp_path


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_ctrl_c_during_a_grid_leaves_no_file_and_no_worker(project):
    Path("strategy.py").write_text(STUCK)
    before = contents(project)
    # A shell that runs the tests in the background has them ignore Ctrl-C.
    heeding = "import signal as s; s.signal(s.SIGINT, s.default_int_handler)"
    command = [sys.executable, "-c", f"{heeding}; from verify.cli import main; main()", *VERIFY]
    command += ["--grid", "n=1,2", "--jobs", "2", "--save", "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        assert b"started\n" in process.stderr
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        said = process.communicate(timeout=120)[1]
    assert (process.returncode, b"Traceback" in said) == (130, False)
    for _ in range(600):
        psutil.wait_procs(list(filter(is_alive, workers)), 0.1)
    assert len(workers) >= 2
    assert not any(map(is_alive, workers))
    assert contents(project) == before


BARE_SYSTEM = """\
import os, signal, sys

for name in ("fork", "killpg", "setsid", "sched_getaffinity"):
    vars(os).pop(name, None)
for name in ("SIGALRM", "SIGHUP", "setitimer"):
    vars(signal).pop(name, None)
sys.modules["resource"] = None
"""


def test_verify_needs_neither_fork_nor_unix_signals_nor_utf_8(project, monkeypatch):
    Path("sitecustomize.py").write_text(BARE_SYSTEM)  # which the workers import too
    Path("strategy.py").write_text("def signal(df):\n    return df['close'] * 0  # é", "utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for name, value in {**ascii_only, "PYTHONPATH": str(project)}.items():
        monkeypatch.setenv(name, value)
    start = "from verify.cli import main; main()"
    command = [sys.executable, "-c", start, *VERIFY, "--max-calls", "10", "--save", "out"]
    outcome = subprocess.run(command, capture_output=True, timeout=120)
    assert (outcome.returncode, outcome.stderr) == (1, b"Saved out.\n")
    assert b"NEEDS_MORE_EVIDENCE" in outcome.stdout
    assert Path("out/report.html").is_file()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_output_that_cannot_be_written_is_no_finding(tmp_path, flags):
    (tmp_path / "fine.py").write_text("x = 1\n")
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "verify", "lint", tmp_path / "fine.py", *flags]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.startswith("Error: Cannot write the output")) == (2, True)


def test_a_closed_pipe_is_no_finding(tmp_path):
    (tmp_path / "clean.json").write_text("{}")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "verify", "audit", tmp_path / "clean.json"]
    with os.fdopen(writer, "w") as pipe:
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.startswith("Error: Cannot write the output")) == (2, True)
