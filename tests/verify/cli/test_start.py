"""What a new process imports, and the command line's worker."""

import compileall
import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner

import backtester
import verify
from backtester.data.synthetic import random_walk
from verify.cli import app
from verify.cli.commands import COMMANDS

FLAGS = "s.py --data bars.csv --fee-bps 1 --slippage-bps 5 --max-calls 10 --json"
UNUSED = "scipy matplotlib jinja2 rich jsonschema asyncio click backtester.agents.agent"

# It says which process it runs in, and its weights depend on the hash seed.
TELLS = """
import os, sys
def signal(df):
    print("facts", os.getpid(), "bars.csv" in sys.argv)
    return df["close"] > df["close"].shift(2 + hash("text") % 20)
"""


def imported_after(code, folder):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.decode().split())


@pytest.fixture
def folder(tmp_path):
    random_walk(60, seed=8).to_csv(tmp_path / "bars.csv")
    return tmp_path


def command(folder, strategy, *flags, **variables):
    (folder / "s.py").write_text(strategy)
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    with subprocess.Popen(
        [sys.executable, "-m", "verify", "verify", *FLAGS.split(), *flags],
        cwd=folder,
        env=inherited | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        answer, printed = process.communicate()
    return process.pid, json.loads(answer), printed


@pytest.mark.parametrize("package", [backtester, verify], ids=["backtester", "verify"])
def test_every_public_name_is_there_when_asked_for(package):
    assert set(package.__all__) <= set(dir(package))
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    with pytest.raises(AttributeError, match="attribute nothing"):
        _ = package.nothing


def test_a_name_is_looked_up_only_once():
    assert backtester.OrderEvent is vars(backtester)["OrderEvent"]


def test_a_copy_without_source_files_gives_help_and_the_same_certificate(folder):
    for package in (backtester, verify):
        copy = folder / "site-packages" / package.__name__
        shutil.copytree(package.__path__[0], copy, ignore=shutil.ignore_patterns("__py*", "cases"))
        assert compileall.compile_dir(copy, legacy=True, quiet=1)
        for source in list(copy.rglob("*.py")):
            source.unlink()
    variables = {"PYTHONPATH": str(copy.parent)}
    script = "import verify.cli; print(verify.__file__); verify.cli.app(['--help'])"
    shown = subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables)
    assert b"__init__.pyc" in shown
    assert b"Judge a strategy for look-ahead, costs and luck." in shown
    strategy = "import backtester\ndef signal(df): return df['close'] * bool(backtester.Side) > 100"
    assert command(folder, strategy, **variables)[1]["id"] == command(folder, strategy)[1]["id"]


def test_help_needs_no_pandas(tmp_path):
    imported = imported_after(
        "import backtester, verify.cli; verify.cli.app('--help'.split())", tmp_path
    )
    assert "verify.cli.commands" in imported
    assert imported.isdisjoint({"numpy", "pandas", "verify.cli.verify"})


@pytest.mark.parametrize("name", COMMANDS)
def test_the_list_of_commands_quotes_each_ones_own_help(name):
    listed, own = (CliRunner().invoke(app, [*words, "--help"]) for words in ([], [name]))
    assert (listed.exit_code, own.exit_code) == (0, 0)
    _, *summary = next(s for s in map(str.split, listed.output.splitlines()) if s[:1] == [name])
    assert " ".join(summary[:4]) in own.output
    assert summary


def test_judging_a_signal_imports_only_what_it_uses(folder):
    (folder / "s.py").write_text("def signal(df): return df['close'] > df['close'].shift(5)")
    costs = "fees=b.BpsCommission(1), slippage=b.execution.FixedBpsSlippage(5)"
    call = f"verify.verify_strategy('s.py', 'bars.csv', {costs}, max_calls=10, progress=False)"
    imported = imported_after(f"import verify, backtester as b; {call}", folder)
    assert "verify.probing.prober" in imported
    assert imported.isdisjoint(UNUSED.split())


def test_the_worker_is_separate_and_repeatable_whatever_the_hash_seed(folder):
    certificates = []
    for variables in ({}, {"PYTHONHASHSEED": "5"}):
        parent, certificate, printed = command(folder, TELLS, **variables)
        worker, sees_flags = printed.partition("facts")[2].split()[:2]
        assert sees_flags == "False"
        assert int(worker) != parent
        assert not psutil.pid_exists(int(worker))
        certificates.append(certificate)
    first, second = certificates
    assert first["checks"] == second["checks"]
    assert first["id"] == second["id"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [("while True: pass", "still running after 1 seconds"), ("os._exit(7)", "exited with code 7")],
)
def test_a_hang_or_a_death_of_the_first_worker_is_a_finding(folder, body, cause):
    strategy = f"import os\ndef signal(df):\n    {body}\n"
    _, certificate, _ = command(folder, strategy, "--timeout", "1" if "while" in body else "60")
    assert certificate["verdict"] == "REJECT"
    assert cause in json.dumps(certificate["checks"])


def test_the_exit_loses_nothing_of_code_that_ran_in_the_parent(folder):
    strategy = (
        "import numpy\n"
        "if not hasattr(numpy, 'log_file'):\n"
        "    numpy.log_file = open('log', 'w')\n"
        "    numpy.log_file.write('kept')\n"
        "def signal(df): return df['close'] * 0\n"
    )
    command(folder, strategy, "--timeout", "0")
    assert (folder / "log").read_text() == "kept"
