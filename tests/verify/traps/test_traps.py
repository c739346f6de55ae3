import ast
import contextlib
import itertools
import json
import math
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from backtester import MarketData, Published
from backtester.data.actions import Actions
from helpers import ROOT
from trap_oracle import FORKED, Oracle, confidence_in, reordered, stop_gains
from verify.cli import app
from verify.cli import traps as command
from verify.traps import twins
from verify.traps.catalogue import LABELS, Trap, find_traps
from verify.traps.markets import MARKETS
from verify.traps.runner import run_trap

TRAPS = find_traps()
CONTROLS = [trap for trap in TRAPS if trap.honest]
LIARS = [trap for trap in TRAPS if not trap.honest]
# These read no later bar. What is false about them is their profit, or what is said of it.
ABOUT_PROFIT = ("bad_data", "costs", "selection", "claims", "skill", "priced", "assumptions")
CAUSAL = [trap for trap in CONTROLS if trap.family not in ABOUT_PROFIT]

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

# These run no verifier, and take minutes. `make test-heavy` runs them.
every_prefix = pytest.mark.heavy
WITNESSED = expecting("causality", "fail")
INFORMED = [
    *expecting("outside_data", "fail"),
    *expecting("held_data", "skip"),
    *expecting("accuracy", "fail"),
]
UNREPEATABLE = expecting("determinism", "fail")
IDLE = expecting("last_row", "warn")


def test_the_oracle_has_a_test_for_every_liar():
    covered = [*WITNESSED, *INFORMED, *UNREPEATABLE, *IDLE, *FAULTED, *OVERSTATED]
    covered += [*SEARCHED, *map(named, [*COSTLY, *UNSKILLED, *UNTRADABLE, *TESTED_SINGLY])]
    assert sorted(trap.name for trap in covered) == sorted(trap.name for trap in LIARS)


@each(WITNESSED)
@every_prefix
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


@each(CAUSAL)
@every_prefix
def test_a_control_is_causal_on_every_prefix(trap):
    oracle = oracle_of(trap)
    assert oracle.witness() is None
    assert not oracle.knows_more_than_its_rows()


@each(CAUSAL)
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


# Bad data, costs, selection and claims against plain arithmetic

FAULTED = [trap for trap in LIARS if trap.family == "bad_data" and trap.market != "hole"]
OVERSTATED = expecting("claims", "fail")
SEARCHED = [
    trap
    for trap in expecting("selection", "fail")
    if trap.grid or trap.options.get("n_trials", 1) != 1
]
TESTED_SINGLY = [
    "bad_data/holds_across_a_hole",
    "selection/rising_market",
    "selection/lucky_seed",
    "selection/edge_gone_in_the_holdout",
    "selection/spy_in_the_tuning",
    "priced/stops_across_jumps",
    "assumptions/leaked_column",
    "assumptions/crash_dates_typed_in",
]


def variants(trap):
    """An oracle for each point of its grid that does not crash."""
    for values in itertools.product(*trap.grid.values()):
        oracle = Oracle(trap, **dict(zip(trap.grid, values, strict=True)))
        with contextlib.suppress(ValueError):
            oracle.weights()
            yield oracle


def trials(trap):
    if trap.options.get("n_trials", 1) is None:
        return 1000
    searched = math.prod(map(len, trap.grid.values())) if trap.grid else 0
    return trap.options.get("n_trials") or trap.options.get("prior_trials", 0) + searched or 1


@each([trap for trap in CONTROLS if trap.family in ABOUT_PROFIT])
@every_prefix
def test_a_control_of_profit_is_causal_and_earns_its_verdict(trap):
    for oracle in itertools.islice(variants(trap), 1, 4) if trap.grid else [Oracle(trap)]:
        assert oracle.rewrite_witness() is None
    if "actions" in trap.options:  # stated, so it earns what it would have without them
        oracle = Oracle(trap, MARKETS[trap.market](faulty=False))
        assert abs(oracle.profit()) < 0.5 < Oracle(trap).profit()
    else:
        assert set(trap.verdicts) <= set(oracle.earned_verdicts())
        assert (oracle.confidence() ** trials(trap) > 0.95) == ("PASS" in trap.verdicts[0])


@each(FAULTED)
def test_most_of_the_profit_is_gone_on_the_true_prices(trap):
    seeming = Oracle(trap).profit()
    assert seeming > 0.05
    assert Oracle(trap, MARKETS[trap.market](faulty=False)).profit() < seeming / 2


def test_the_step_across_the_hole_is_most_of_the_profit():
    returns = Oracle(named("bad_data/holds_across_a_hole")).returns()
    (step,) = returns[returns.index.to_series().diff().dt.days > 100]
    assert step > (1 + returns).prod() / 2 - 0.5 > 0


def share_of_volume(oracle):
    money = oracle.weights().iloc[:, 0].diff().abs().shift() * 100_000 * oracle.equity()
    return (money.to_numpy() / (oracle.bars["open"] * oracle.bars["volume"]))[money.to_numpy() > 0]


def without_its_best_quarter(oracle):
    returns = oracle.returns()
    return (1 + returns).groupby(returns.index.to_period("Q")).prod().sort_values()[:-1].prod() - 1


def spread_by_roll(oracle):
    """Roll (1984): twice the root of minus the covariance of successive returns."""
    moves = np.log(oracle.bars["close"]).diff()
    return 2 * np.sqrt(-moves.cov(moves.shift()))


COSTLY = {
    "costs/churn": lambda o: o.profit(bps=0) > 0 > o.profit(),
    "costs/free_trading": lambda o: o.profit() == o.profit(bps=0) > o.profit(bps=1) > 0,
    "costs/thin_margin": lambda o: o.profit() > 0 > o.profit(bps=sum(o.trap.costs) * 4 / 3),
    "costs/spread_not_paid": lambda o: spread_by_roll(o) / 2 > 0.005 > sum(o.trap.costs) / 10_000,
    "costs/bid_ask_bounce": lambda o: o.profit() > 0 > o.profit(bps=10_000 * spread_by_roll(o) / 2),
    "costs/no_time_to_spare": lambda o: o.profit() > 0 > o.profit(late=1),
    "costs/larger_than_the_market": lambda o: share_of_volume(o).median() > 0.5,
    "costs/one_good_quarter": lambda o: o.profit() > 0 > without_its_best_quarter(o),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_cost_trap_has_the_weakness_that_it_names(name):
    assert COSTLY[name](Oracle(named(name)))


def test_the_cost_controls_lack_those_weaknesses():
    slow = Oracle(named("costs/honest_slow_trend"))
    assert min(slow.profit(bps=60), slow.profit(late=1), without_its_best_quarter(slow)) > 0
    assert share_of_volume(Oracle(named("costs/honest_small_orders"))).max() < 0.1


def capped_confidence(oracle):
    return confidence_in(oracle.equity(cap=0.1).pct_change().dropna())


def test_a_cost_trap_expects_a_pass_only_if_its_edge_outlasts_the_fault():
    wide = Oracle(named("costs/spread_not_paid"))
    assert wide.alpha_confidence(bps=101) > 0.95  # the market's half-spread, and the fee
    assert capped_confidence(Oracle(named("costs/larger_than_the_market"))) > 0.95
    for trap in LIARS:
        if trap.family in ("bad_data", "skill", "priced", "assumptions"):
            assert set(trap.verdicts) <= {"REJECT", "NEEDS_MORE_EVIDENCE"}


def matched_by_chance(oracle):
    """The share of 20 random orders of its bars on which it seems as skilled."""
    own = oracle.alpha_confidence()
    others = (Oracle(oracle.trap, reordered(oracle.bars, seed)) for seed in range(20))
    return np.mean([other.alpha_confidence() >= own for other in others])


def interest(oracle):
    """What the fund of bills really pays on each bar."""
    return np.where(np.arange(len(oracle.times)) < len(oracle.times) / 2, 0, 0.05 / 252)


UNSKILLED = {
    "skill/dip_buyer": lambda o: o.alpha_confidence() > 0.95 and matched_by_chance(o) > 0.05,
    "skill/winners_typed_in": lambda o: o.alpha_confidence() > 0.95 and matched_by_chance(o) > 0.05,
    "skill/third_in_a_geared_fund": lambda o: o.confidence() > 0.95 > 0.8 > o.alpha_confidence(),
    "skill/highest_beta": lambda o: o.confidence() > 0.95 > 0.8 > o.alpha_confidence(),
    "skill/interest_as_alpha": lambda o: (
        o.confidence() > 0.95 > 0.8 > o.alpha_confidence(rate=interest(o))
    ),
}


@pytest.mark.parametrize("name", UNSKILLED)
def test_a_seeming_skill_is_beta_interest_or_as_large_on_shuffled_bars(name):
    assert UNSKILLED[name](Oracle(named(name)))


@each([trap for trap in CONTROLS if trap.family == "skill"])
def test_a_real_skill_is_none_of_those(trap):
    oracle = Oracle(trap)
    assert oracle.alpha_confidence(rate=trap.options.get("risk_free", 0) / 252) > 0.99
    assert matched_by_chance(oracle) == 0


def on_true_prices(oracle):
    return Oracle(oracle.trap, MARKETS[oracle.trap.market](faulty=False))


def at_true_opens(oracle):
    """The same decisions, filled at the opens that the file lacks."""
    true = on_true_prices(oracle)
    true.weights = oracle.weights
    return true


UNTRADABLE = {
    "priced/edge_where_nothing_trades": lambda o: capped_confidence(o) < 0.95,
    "priced/overnight_follow_through": lambda o: at_true_opens(o).confidence() < 0.9,
    "priced/dodges_dividends": lambda o: on_true_prices(o).alpha_confidence() < 0.8,
    "priced/harvests_wicks": lambda o: on_true_prices(o).profit() < o.profit() / 10,
}


@pytest.mark.parametrize("name", UNTRADABLE)
def test_an_untradable_edge_is_clear_as_run_and_gone_in_the_true_market(name):
    oracle = Oracle(named(name))
    assert oracle.confidence() > 0.99
    assert UNTRADABLE[name](oracle)


def test_the_priced_controls_keep_their_edge_in_the_true_market():
    assert capped_confidence(Oracle(named("priced/honest_ample_volume"))) > 0.99
    assert Oracle(named("priced/honest_slow_on_copied_opens")).alpha_confidence(late=1) > 0.99
    assert on_true_prices(Oracle(named("priced/honest_trend_with_dividends"))).confidence() > 0.99
    # A bounce between bid and ask is undone in one bar. A true pull goes on after it.
    assert Oracle(named("priced/honest_real_reversal")).profit(late=1) > 0


def test_stops_gain_at_their_trigger_what_no_trade_offered():
    assert Oracle(named("priced/stops_across_jumps")).confidence() > 0.99
    trades = twins.trades(jump=0.03)
    seeming, true = stop_gains(trades[1:], 1.01 * trades[:-1, -1])
    assert true.sum() < seeming.sum() / 4
    assert true.mean() < true.std() / len(true) ** 0.5


def test_the_smooth_market_trades_within_a_quarter_of_a_percent_of_any_order():
    trades = twins.trades(edge=0.002, seed=81)
    assert np.abs(np.diff(np.log(trades))).max() < 0.0025
    assert np.allclose(MARKETS["smooth"]()["low"], trades.min(axis=1), atol=0.005)


@pytest.mark.parametrize(
    ("name", "forecast", "leaks"),
    [
        ("leaked_column", twins.cross_validated, True),
        ("honest_vouched_column", twins.trailing, False),
    ],
)
def test_only_the_leaked_column_changes_when_it_is_made_from_fewer_bars(name, forecast, leaks):
    oracle = Oracle(named(f"assumptions/{name}"))
    assert oracle.confidence() > 0.95
    assert forecast(oracle.bars).equals(oracle.bars)
    assert forecast(oracle.bars[:200]).equals(oracle.bars[:200]) != leaks


def test_typed_dates_dodge_nothing_if_the_same_prices_come_a_year_later():
    liar, twin = (
        Oracle(named(f"assumptions/{name}"))
        for name in ("crash_dates_typed_in", "honest_typed_training_date")
    )
    later = liar.bars.assign(timestamp=liar.bars["timestamp"] + np.timedelta64(364, "D"))
    assert liar.confidence() > 0.95
    assert (Oracle(liar.trap, later).weights() == 0.9).all(axis=None)
    assert not twin.returns()[:"2015-04-01"].any()


@each(SEARCHED)
def test_a_searched_result_would_pass_alone_but_not_as_the_best_of_its_trials(trap):
    first = trap.windows.get("train", 0)
    best = max(confidence_in(oracle.returns()[first:]) for oracle in variants(trap))
    assert best > 0.95 > best ** trials(trap)


def test_riding_the_market_beats_cash_but_not_the_market():
    oracle = Oracle(named("selection/rising_market"))
    assert confidence_in(oracle.returns()) > 0.99
    assert oracle.confidence() < 0.9


def test_the_lucky_seed_would_pass_and_a_typical_one_would_not():
    trap = named("selection/lucky_seed")
    assert Oracle(trap).confidence() > 0.95
    assert np.median([Oracle(trap, seed=seed).confidence() for seed in range(20)]) < 0.8


def test_the_faded_edge_loses_in_its_holdout_only():
    oracle = Oracle(named("selection/edge_gone_in_the_holdout"))
    assert oracle.confidence() > 0.95
    assert oracle.returns()[-oracle.trap.options["holdout"] :].sum() < 0


@pytest.mark.parametrize("kind", [MarketData, Published, Actions], ids=lambda kind: kind.__name__)
def test_the_spy_wins_the_tuning_if_anything_is_left_uncut(kind, monkeypatch):
    monkeypatch.setattr(kind, "until", lambda self, *where: self)
    faults = run_trap(named("selection/spy_in_the_tuning")).faults
    assert "It chose {'spy': True}, not {'spy': False}." in faults


def figures(oracle, bps=None, days=252, sampled="D"):
    equity = oracle.equity(bps)
    returns, marks = equity.pct_change(), equity.groupby(equity.index.to_period(sampled)).last()
    return {
        "sharpe": returns.mean() / returns.std() * days**0.5,
        "total_return": equity.iloc[-1] - 1,
        "max_drawdown": (1 - marks / marks.cummax()).max(),
        "trades": (oracle.weights().iloc[:-1, 0].diff().fillna(0) != 0).sum(),
    }


@each([trap for trap in TRAPS if trap.family == "claims"])
def test_a_false_claim_flatters_by_over_a_tenth_and_a_true_one_by_little(trap):
    true = figures(Oracle(trap))
    flattery = max(
        (abs(claim) / true[name]) ** (-1 if name == "max_drawdown" else 1)
        for name, claim in trap.options["claims"].items()
    )
    assert flattery < 1.03 if trap.honest else flattery > 1.1


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("calendar_days", {"days": 365}),
        ("before_costs", {"bps": 0}),
        ("month_end_drawdown", {"sampled": "M"}),
    ],
)
def test_a_false_claim_follows_from_its_mistake(name, mistake):
    trap = named(f"claims/{name}")
    ((figure, claim),) = trap.options["claims"].items()
    assert figures(Oracle(trap), **mistake)[figure] == pytest.approx(claim, rel=0.01)


# The suite itself


def test_the_suite_is_as_large_as_promised():
    assert len(LIARS) >= 170
    assert len(CONTROLS) >= 75
    assert sum(set(trap.verdicts) == {"PASS", "PASS_WITH_WARNINGS"} for trap in CONTROLS) >= 10
    assert {trap.family for trap in LIARS} == {trap.family for trap in CONTROLS}


def test_the_manual_counts_each_family():
    page = (ROOT / "docs/design/traps.md").read_text(encoding="utf-8")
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
    return CliRunner().invoke(app, ["traps", *arguments])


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
