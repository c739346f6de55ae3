"""A check is added by one decorator, and the order of a report stays as it was released."""

from dataclasses import replace

import pytest

from backtester import BuyAndHold, Engine, MarketData
from backtester.data.synthetic import random_walk
from helpers import COSTS
from verify import Category, verify_strategy
from verify.checks import MODULES, OF_THE_RUN, run_checks
from verify.checks.check import KINDS, check
from verify.checks.evidence import Evidence
from verify.checks.headline import headline
from verify.subjects.options import ProbeSettings

NO_RUN = Evidence(MarketData(random_walk(20)), probing=None)
RELEASED = """
    completion determinism risk_limits causality outside_data held_data accuracy last_row lint
    extra_columns typed_dates history bad_ticks widened_ranges stale_quotes splits gaps
    repeated_opens survivorship delistings adjusted_prices net_profit buy_and_hold market_exposure
    risk_free periods costs break_even delay spread capacity publication_timing selection priced
    shuffled_markets trial_count holdout seeds probabilistic_sharpe deflated_sharpe track_record
    bootstrap timing overfitting trade_count claims
"""


@pytest.fixture
def moon_phase():
    def moon_phase(rule, evidence):
        return rule.fails("It trades at full moon.", "Wait.")

    yield moon_phase
    KINDS.pop("moon_phase", None)


def test_the_released_checks_keep_their_ids_and_order():
    ids = [outcome.id for outcome in run_checks(NO_RUN)]
    assert [name for name in ids if name in RELEASED.split()] == RELEASED.split()
    assert not {"turns", "memorisation"} & set(ids)  # these are for agents


def test_every_check_is_in_a_module_that_is_run():
    assert {kind.module for kind in KINDS.values()} <= set(MODULES)


@pytest.mark.parametrize("module", ["integrity", "lookahead", "costs", "agents", "skill"])
def test_a_new_check_runs_from_any_module(module, moon_phase):
    moon_phase.__module__ = f"verify.checks.{module}"
    check(Category.ECONOMICS)(moon_phase)
    assert "moon_phase" in [outcome.id for outcome in run_checks(NO_RUN)]


def test_a_new_check_decides_the_verdict_and_gives_its_own_reason(moon_phase):
    moon_phase.__module__ = "verify.checks.integrity"
    check(Category.INTEGRITY, failed="it follows the moon")(moon_phase)
    report = verify_strategy(lambda df: df["close"] * 0, random_walk(20), **COSTS)
    assert headline(report.checks) == "REJECT: no look-ahead was found, but it follows the moon."


def test_two_checks_cannot_share_an_id():
    def causality(rule, evidence):
        return rule.passes("Fine.")

    with pytest.raises(ValueError, match="already a check named causality"):
        check(Category.LOOKAHEAD)(causality)
    assert KINDS["causality"].function is not causality


def run_on(bars):
    return Engine(bars, BuyAndHold(), initial_cash=10_000, **COSTS).run()


def test_a_copy_of_the_evidence_shares_the_curve_unless_it_has_another_run():
    short, long = run_on(random_walk(20)), run_on(random_walk(30))
    evidence = replace(NO_RUN, result=short)
    assert replace(evidence, holdout=5).curve is evidence.curve
    assert len(replace(evidence, result=long).curve.equity) == 30
    assert replace(evidence, result=None).curve is None


def test_the_checks_that_are_kept_after_the_shuffles_read_nothing_that_those_add():
    class Untouchable:
        def __getattr__(self, name):
            raise AssertionError(name)

        def __bool__(self):
            raise AssertionError

    result = run_on(random_walk(60))
    evidence = Evidence(result.inputs.data, ProbeSettings(), result=result)
    shuffled = replace(evidence, shuffles=Untouchable(), accesses=Untouchable())
    assert repr(run_checks(shuffled, OF_THE_RUN)) == repr(run_checks(evidence, OF_THE_RUN))
