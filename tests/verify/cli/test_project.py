"""The settings file, and the commands `init`, `fix` and `ci`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from backtester.data.synthetic import random_walk
from helpers import ROOT
from verify import Journal
from verify.cli import app
from verify.report.findings import LocatedFinding
from verify.report.github import annotation, summary

PEEK = "def signal(df):\n    return df['close'].shift(-1) > df['close']\n"
QUICK = ["--timeout", "0", "--max-calls", "10"]
SETTINGS = 'data = "prices.csv"\nfee_bps = 1\nslippage-bps = 5.5\n'


def probation(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    random_walk(40).to_csv("prices.csv", index=False)
    Path("s.py").write_text(PEEK)
    return tmp_path


def test_verify_takes_the_owners_terms_and_a_declared_count_cannot_replace_the_journal():
    probation("init", "--fee-bps", "2")
    probation("verify", "s.py", *QUICK)
    Path("s.py").write_text(PEEK.replace("-1", "-2"))
    inputs = json.loads(probation("verify", "s.py", *QUICK, "--n-trials", 1, "--json").stdout)
    inputs = inputs["inputs"]
    assert inputs["trials"] == {"count": 2, "basis": "journalled", "looks": 2}
    assert (inputs["holdout"], inputs["settings"]["fees"]["bps"]) == (28, "2")
    assert inputs["settings"]["limits"]["max_drawdown"] == "0.3"


def test_the_owners_prior_trials_count_in_a_verdict_and_do_not_stop_a_fix():
    Path("probation.toml").write_text(SETTINGS + "prior_trials = 40\n")
    inputs = json.loads(probation("verify", "s.py", *QUICK, "--json").stdout)["inputs"]
    assert inputs["trials"]["count"] == 41
    assert probation("fix", "s.py", *QUICK, "--write").exit_code == 0


def test_paths_start_from_the_settings_file(project):
    (project / "owner").mkdir()
    shutil.move("prices.csv", "owner")
    Path("owner/terms.toml").write_text(SETTINGS + 'journal = "t.db"\n')
    same = ["--data", "owner/prices.csv", "--fee-bps", "1"]
    assert (
        probation("verify", "s.py", "--settings", "owner/terms.toml", *QUICK, *same).exit_code == 1
    )
    assert len(Journal("owner/t.db").to_frame()) == 1


@pytest.mark.parametrize(
    ("more", "flags", "message"),
    [
        ("", ["--fee-bps", "0"], "fixes fee_bps"),
        ('journal = "a.db"', ["--journal", "b.db"], "fixes journal"),
        ("hold_out = 5", [], "Did you mean 'holdout'"),
        ("fee-bps = 0", [], "twice"),
        ('journal = ""', [], "it is empty"),
        ("warmup = 1.5", [], "warmup cannot be used"),
        ('sandbox = "no"', [], "true or false"),
        ("holdout = [1]", [], "one number or text"),
        ("[limits]", [], "sets no limit"),
        ("[limits]\nmax_drawdown = 0.2\nholdout = 5", [], "[limits] has the key 'holdout'"),
        ("", ["--settings", "none"], "Costs are required"),
    ],
)
def test_a_looser_flag_or_a_faulty_setting_is_refused(more, flags, message):
    Path("probation.toml").write_text(SETTINGS + more)
    outcome = probation("verify", "s.py", "--json", *flags)
    assert outcome.exit_code == 2
    assert message in json.loads(outcome.stdout)["error"]


def test_the_server_reads_no_settings_file_that_was_not_named():
    Path("probation.toml").write_text(SETTINGS)
    assert "Costs are required" in probation("mcp").stderr


def test_fix_shows_both_results_and_writes_only_when_asked():
    Path("probation.toml").write_text(SETTINGS)
    shown = probation("fix", "s.py", *QUICK)
    assert (shown.exit_code, Path("s.py").read_text()) == (1, PEEK)
    assert re.search(r"\+    return df\['close'\].shift\(1\).*Before +After", shown.stdout, re.S)
    done = probation("fix", "s.py", *QUICK, "--write", "--json")
    reply = json.loads(done.stdout)
    assert (done.exit_code, Path("s.py").read_text()) == (0, PEEK.replace("-1", "1"))
    assert reply["before"]["sharpe"] > 5 > reply["after"]["sharpe"]


def test_fix_does_not_show_two_equal_results_for_the_same_bar_bug():
    Path("probation.toml").write_text(SETTINGS)
    Path("s.py").write_text(
        "import pandas as pd\n"
        "close = pd.read_csv('prices.csv')['close']\n"
        "position = close > close.shift(3)\n"
        "profit = position * close.pct_change()\n"
    )
    shown = probation("fix", "s.py", *QUICK).stdout
    assert "is the same before and after" in shown
    assert "Sharpe" not in shown


def test_one_error_names_every_cost_that_is_missing():
    assert "as in --fee-bps 1 --slippage-bps 5." in probation("verify", "s.py").stderr
    assert "as in --slippage-bps 5." in probation("verify", "s.py", "--fee-flat", 1).stderr


def test_a_file_that_holds_one_agent_is_known_for_an_agent():
    Path("a.py").write_text("import backtester\nagent = alias = backtester.Agent(print)\n")
    Path("probation.toml").write_text(SETTINGS)
    assert "call verify.verify_agent(" in probation("verify", "a.py", *QUICK).stderr


def test_init_takes_a_key_and_the_gate_takes_the_policy_that_it_wrote():
    probation("keygen", "desk.key")
    assert probation("init", "--sign", "desk.pub").exit_code == 2
    assert "can sign with a key in its own folder" in probation("init", "--sign", "desk.key").stdout
    settings = Path("probation.toml")
    assert tomllib.loads(settings.read_text())["sign"] == "desk.key"
    saved = probation("verify", "s.py", *QUICK, "--sign", "desk.key", "--out", "c.json").stderr
    assert "Saved c.json. The certificate is signed with desk.key." in saved

    gate = "gate", "c.json", "s.py", "--policy", settings
    settings.write_text(settings.read_text().replace("min_years = 1", "min_cost_bps = 77"))
    assert "at least 77 is needed" in probation(*gate).stdout
    settings.write_text("min_years = 9\n[policy]\nmin_years = 0\n")  # neither may silently win
    assert probation(*gate).exit_code == 2


def test_init_says_that_the_server_lacks_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "needs the extra `mcp`" in probation("init").stdout


def test_a_folder_with_no_certificate_is_refused_by_the_name_that_it_lacks():
    Path("certificates").mkdir()
    assert "certificate.json: No such file" in probation("gate", "certificates", "s.py").stdout


def test_init_writes_each_tools_format(project):
    odd = project / 'a "b" $c \U0001f600'
    assert probation("init", odd, "--data", odd / "p $x.csv").exit_code == 0
    assert tomllib.loads((odd / "probation.toml").read_text("utf-8"))["data"] == "p $x.csv"
    servers = [
        json.loads((odd / n).read_bytes())["mcpServers"] for n in (".mcp.json", ".cursor/mcp.json")
    ]
    servers.append(tomllib.loads((odd / ".codex/config.toml").read_text("utf-8"))["mcp_servers"])
    arguments = ["mcp", "--settings", str(odd / "probation.toml")]
    assert [each["probation"]["args"] for each in servers] == [arguments] * 3

    def front_matter(name):
        return yaml.safe_load((odd / name).read_text().split("---\n")[1])

    for tool in (".claude", ".agents"):
        assert front_matter(f"{tool}/skills/probation/SKILL.md").keys() == {"name", "description"}
    assert front_matter(".cursor/rules/probation.mdc")["alwaysApply"] is False
    steps = yaml.safe_load((odd / ".github/workflows/probation.yml").read_text())["jobs"]
    inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    assert steps["probation"]["steps"][-1]["with"].keys() == inputs.keys()


def test_init_overwrites_nothing(project):
    Path(".mcp.json").write_text("{}")
    Path("probation.toml").symlink_to("elsewhere")
    assert '"mcpServers"' in probation("init").stdout
    assert (Path(".mcp.json").read_text(), Path("elsewhere").exists()) == ("{}", False)
    Path(".codex/config.toml").write_text("mine")
    assert "Wrote" not in probation("init").stdout
    assert Path(".codex/config.toml").read_text() == "mine"


def obeyed(log):
    """The workflow commands that the runner would act on."""
    log = re.sub(r"^::stop-commands::(\w+)\n.*?^::\1::\n", "", log, flags=re.S | re.M)
    return [line for line in log.splitlines() if line.lstrip().startswith("::") or "##[" in line]


@pytest.mark.heavy
def test_the_action_annotates_lines_and_treats_its_input_and_the_codes_output_as_text(project):
    Path("probation.toml").write_text(SETTINGS)
    Path("a,$(touch x).py").write_text("print('::error::forged')\n" + PEEK)
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    commands = f'# a comment\nlint s.py\nverify "a,$(touch x).py" {" ".join(QUICK)}\n'
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | dict.fromkeys(step["env"], commands) | {"PATH": path}
    done = subprocess.run(
        ["bash", "-c", step["run"]], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, Path("x").exists()) == (1, False)
    assert "forged" in done.stdout
    assert [line.split("::")[1] for line in obeyed(done.stdout)[:2]] == [
        "warning title=negative-shift,file=s.py,line=2",
        "error title=causality,file=a%2C$(touch x).py,line=3",
    ]
    assert "REJECT: it looks ahead" in Path("summary.md").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("verify s.py", "a new one would count a single trial"),
        ("mcp", "starts with"),
        ('lint "', "quotes"),
        ("lint --nothing", "No such option"),
    ],
)
def test_ci_refuses_what_it_cannot_judge(command, message):
    probation("init")
    outcome = probation("ci", command)
    (error,) = obeyed(outcome.stdout)
    assert (outcome.exit_code, message in error) == (2, True)


def test_users_text_stays_text_in_an_annotation_and_the_summary():
    words = "5%\n\n::error::<img src=x> [a](b)"
    finding = LocatedFinding("lint", "warn", words, file="a:b,c\n.py", line=1, code=words)
    assert annotation(finding) == (
        "::warning title=lint,file=a%3Ab%2Cc%0A.py,line=1::5%25%0A%0A::error::<img src=x> [a](b)"
    )
    page = summary(words, words, [finding]).strip()
    assert ("<img" in page, "\n\n" in page) == (False, False)  # a blank line would resume Markdown


@pytest.mark.heavy
def test_pre_commit_accepts_the_hook_and_it_stops_a_leak(project):
    from pre_commit.clientlib import load_manifest

    (hook,) = load_manifest(str(ROOT / ".pre-commit-hooks.yaml"))
    assert re.search(hook["files"], "s.py")
    assert probation(*hook["entry"].split()[1:], *hook["args"], "s.py").exit_code == 1


def test_a_second_init_says_that_its_flags_changed_nothing():
    first, second = (probation("init", "--fee-bps", fee).output for fee in (2, 3))
    assert ("whatever flags" in first, "whatever flags" in second) == (False, True)
    assert "fee_bps = 2" in Path("probation.toml").read_text()
