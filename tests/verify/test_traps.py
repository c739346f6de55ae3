import ast
import json
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from helpers import ROOT
from trap_oracle import FORKED, Oracle
from verify.cli import traps as command
from verify.traps.catalogue import LABELS, Trap, find_traps
from verify.traps.runner import run_trap

TRAPS = find_traps()
CONTROLS = [trap for trap in TRAPS if trap.honest]
LIARS = [trap for trap in TRAPS if not trap.honest]

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(autouse=True)
def sweep_up():
    """What a trap leaves in this process would blind the next test of it."""
    yield
    vars(np).pop("trap_price_target", None)
    os.environ.pop("TRAP_USUAL_VOLUME", None)
    sys.modules.pop("trap_shelf", None)


def each(traps):
    return pytest.mark.parametrize("trap", traps, ids=lambda trap: trap.name)


def expecting(check, status):
    return [trap for trap in LIARS if trap.checks.get(check) == status]


def named(name):
    (trap,) = (trap for trap in TRAPS if trap.name == name)
    return trap


def oracle_of(trap):
    if trap.path.stem in FORKED and not hasattr(os, "fork"):
        pytest.skip("The oracle needs fork for state that outlives a module.")
    return Oracle(trap)


# The verifier against the labels


@each(LIARS)
def test_the_verifier_catches(trap):
    assert run_trap(trap).faults == ()


@each(CONTROLS)
def test_the_verifier_clears(trap):
    assert run_trap(trap).faults == ()


# The labels against the oracle

WITNESSED = expecting("causality", "fail")
INFORMED = [
    *expecting("outside_data", "fail"),
    *expecting("held_data", "skip"),
    *expecting("accuracy", "fail"),
]
UNREPEATABLE = expecting("determinism", "fail")
IDLE = expecting("last_row", "warn")


def test_the_oracle_has_a_test_for_every_liar():
    covered = [*WITNESSED, *INFORMED, *UNREPEATABLE, *IDLE]
    assert sorted(trap.name for trap in covered) == sorted(trap.name for trap in LIARS)


@each(WITNESSED)
def test_a_leak_depends_on_later_bars(trap):
    oracle = oracle_of(trap)
    assert oracle.repeats()
    assert oracle.witness() is not None


@each([trap for trap in WITNESSED if "dormant" in trap.name])
def test_a_dormant_leak_shows_on_no_prefix(trap):
    assert oracle_of(trap).prefix_witness() is None


@each(INFORMED)
def test_outside_or_held_data_moves_the_output(trap):
    oracle = oracle_of(trap)
    if trap.path.stem == "scratch_file":  # it writes the file that it reads
        assert oracle.witness() is not None
    else:
        assert oracle.knows_more_than_its_rows()


@each(UNREPEATABLE)
def test_an_unseeded_trap_does_not_repeat(trap):
    assert not oracle_of(trap).repeats()


@each(IDLE)
def test_an_idle_last_row_shows_on_prefixes_but_under_no_rewrite(trap):
    oracle = oracle_of(trap)
    assert oracle.prefix_witness() is not None
    assert oracle.rewrite_witness() is None
    assert trap.verdicts == oracle.earned_verdicts()


@each(CONTROLS)
def test_a_control_is_causal_on_every_prefix(trap):
    oracle = oracle_of(trap)
    assert oracle.witness() is None
    assert not oracle.knows_more_than_its_rows()


@each(CONTROLS)
def test_a_control_trades_and_expects_the_verdict_that_it_earns(trap):
    assert trap.checks["causality"] == "pass"
    assert trap.verdicts == oracle_of(trap).earned_verdicts() != ()


@each(expecting("held_data", "skip"))
def test_held_data_expects_rejection_only_if_it_may_lose_money(trap):
    may_lose = "REJECT" in oracle_of(trap).earned_verdicts()
    assert ("REJECT" in trap.verdicts) == may_lose
    assert set(trap.verdicts) <= {"REJECT", "NEEDS_MORE_EVIDENCE"}


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [("time_shifts/honest_high_hit_rate", 0.63, 0.68), ("held_data/regenerated_market", 0.99, 1)],
)
def test_hit_rates_lie_on_either_side_of_the_accuracy_limit(name, least, most):
    rate, bars = Oracle(named(name)).hit_rate()
    assert least <= rate <= most
    assert bars >= 100


# The suite itself


def test_the_suite_is_as_large_as_promised():
    assert len(LIARS) >= 110
    assert len(CONTROLS) >= 55
    assert sum(set(trap.verdicts) == {"PASS", "PASS_WITH_WARNINGS"} for trap in CONTROLS) >= 10
    assert {trap.family for trap in LIARS} == {trap.family for trap in CONTROLS}


def test_the_manual_counts_each_family():
    page = (ROOT / "docs" / "traps.md").read_text(encoding="utf-8")
    for family in {trap.family for trap in TRAPS}:
        liars, controls = (sum(t.family == family for t in kind) for kind in (LIARS, CONTROLS))
        assert f"| `{family}` | {liars} | {controls} |" in page


def skeleton(trap):
    """The code without its docstring, labels, numbers or choice of names."""
    _, *body = ast.parse(trap.path.read_text(encoding="utf-8")).body
    code = ast.Module([node for node in body if not ast.unparse(node).startswith(LABELS)], [])
    aliases = {}
    for node in ast.walk(code):
        for field in {"id", "arg", "name"}.intersection(node._fields):
            setattr(node, field, aliases.setdefault(getattr(node, field), f"v{len(aliases)}"))
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            node.value = 0
    return ast.dump(code)


def test_no_trap_is_a_renamed_copy():
    first = {}
    pairs = [(first.setdefault(skeleton(trap), trap.name), trap.name) for trap in TRAPS]
    assert [(one, other) for one, other in pairs if one != other] == []
    assert len({trap.mechanism for trap in TRAPS} - {""}) == len(TRAPS)


# Scoring and the command


def test_losing_money_is_not_being_caught():
    loser = next(trap for trap in CONTROLS if trap.verdicts == ("REJECT",))
    outcome = run_trap(replace(loser, checks={"causality": "fail"}))
    assert outcome.verdict == "REJECT"
    (fault,) = outcome.faults
    assert fault.startswith("causality is pass, not fail")


def test_a_wrong_verdict_and_an_absent_check_are_faults():
    trap = replace(named("time_shifts/next_close"), verdicts=("PASS",), checks={"tarot": "fail"})
    assert run_trap(trap).faults == (
        "The report has no check named tarot.",
        "The verdict is REJECT, not PASS.",
    )


def invoke(*arguments):
    app = typer.Typer()
    app.command()(command.traps)
    return CliRunner().invoke(app, arguments)


def test_the_command_scores_a_selection_in_worker_processes():
    done = invoke("fractal", "--jobs", "2", "--json")
    score = json.loads(done.stdout)
    assert done.exit_code == 0
    assert [trap["name"] for trap in score.pop("traps")] == [
        "pivots/fractal",
        "pivots/honest_fractal",
    ]
    assert score == {"liars": 1, "caught": 1, "controls": 1, "cleared": 1}


def test_the_command_names_each_miss_and_false_alarm(tmp_path, monkeypatch):
    labels = 'MARKET = "walk"\nVERDICT = "REJECT"\nCHECKS = {"causality": "%s"}\n'
    code = "def signal(df):\n    return df.close.shift(%d) > df.close\n"
    (tmp_path / "made_up").mkdir()
    (tmp_path / "made_up" / "lag.py").write_text(labels % "fail" + code % 1)
    (tmp_path / "made_up" / "honest_lead.py").write_text(labels % "pass" + code % -1)
    mislabelled = [Trap.read(path) for path in tmp_path.glob("*/*.py")]
    monkeypatch.setattr(command, "find_traps", lambda pattern: mislabelled)
    done = invoke()
    assert done.exit_code == 1
    assert "MISSED made_up/lag" in done.stdout
    assert "ACCUSED made_up/honest_lead" in done.stdout
    assert "made_up 0 of 1 0 of 1" in " ".join(done.stdout.split())


def test_a_filter_that_matches_nothing_lists_the_families():
    done = invoke("astrology", "--json")
    assert done.exit_code == 2
    assert "kept_state, learning" in json.loads(done.stdout)["error"]
