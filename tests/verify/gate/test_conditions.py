"""The gate at its edges, on a stored certificate reissued with other facts."""

import json
from datetime import UTC, datetime

import pytest

from backtester import RiskLimits, Shorting, Signal
from gate_helpers import FORMATS, KEY, PARAMS, STORED, approval, only_reason, refusal, reissued
from verify import Certificate
from verify.gate import conditions
from verify.identity.documents import describe_strategy, trial_key


def test_the_default_minimums_may_be_met_exactly():
    window = {"years": 1, "fills": 1, "confidence": 0.95, "looks": 1}
    barely = {"total_return": 1e-9, "sharpe": 1e-9, "baseline_sharpe": None}
    assert approval(reissued(window | barely, {"cost_bps": 1})).params == PARAMS


@pytest.mark.parametrize(
    ("window", "reason"),
    [
        ({"years": 0.9999}, "0.99 years of the 1 year needed: 1 more days."),
        ({"years": 0}, "365 more days."),
        ({"years": 0, "basis": "holdout"}, "In the holdout there are"),
        ({"years": 0, "basis": "later"}, "Out of sample there are"),
        ({"total_return": 0}, "+0.0% after costs, and a profit is needed"),
        ({"total_return": None}, "+0.0% after costs, and a profit is needed"),
        ({"confidence": 0.949, "looks": 1}, "is 94.9%, and 95.0% is needed"),
        ({"confidence": 0.5, "looks": 2}, "is 25.0% after 2 looks"),
        ({"confidence": 0.5, "looks": 1}, "no further history"),
        ({"confidence": 0.51, "looks": 1}, "no further history"),  # it would take 9,000 years
        ({"confidence": 0.99, "looks": 10**15}, "no further history"),
        ({"sharpe": 2, "baseline_sharpe": 2}, "is 2.00, which does not beat buy-and-hold's 2.00."),
        ({"sharpe": None, "baseline_sharpe": -1}, "is 0.00, which does not beat"),
    ],
    ids=lambda value: "" if isinstance(value, str) else str(value),
)
def test_a_window_that_only_just_falls_short_refuses(window, reason):
    assert reason in only_reason(reissued(window))


@pytest.mark.parametrize(
    ("window", "reason"),
    [
        ({"fills": 29}, "29 fills, 1 short of 30"),
        ({"fills": 0}, "0 fills, 30 short of 30."),
        ({"fills": 20, "years": 2}, "20 fills, 10 short of 30: 1 year more at this pace"),
    ],
)
def test_a_policy_may_ask_for_fills(window, reason):
    assert reason in only_reason(reissued(window), {"min_fills": 30})
    assert approval(reissued(window)).params == PARAMS


@pytest.mark.parametrize("kind", ["columns", "dates", "spread", "tables", "trained_until"])
def test_what_rests_on_the_users_word_needs_a_policy_that_names_its_kind(kind):
    rests = {"kind": kind, "summary": "It is so."}
    certificate = reissued(edit=lambda document: document["assumptions"].append(rests))
    assert f'It is so. Verify again without that, or put accept = ["{kind}"]' in only_reason(
        certificate
    )
    assert only_reason(certificate, {"accept": ["tables" if kind == "dates" else "dates"]})
    assert approval(certificate, {"accept": [kind]}).params == PARAMS
    assert "accept is a list of some of" in refusal(certificate, {"accept": ["all"]}).reasons[0]


def test_the_wait_for_confidence_allows_for_the_looks():
    # Two looks need the root of 0.9025, which is 0.95. 2 x ((1.6449 / 1.2816)² - 1) = 1.29.
    certificate = reissued({"confidence": 0.9, "looks": 2, "years": 2})
    assert "about 1.29 years more" in only_reason(certificate, {"min_confidence": 0.9025})


def test_one_window_must_meet_everything_and_the_nearest_is_reported():
    (good,) = json.loads(STORED)["run"]["out_of_sample"]
    far, near = good | {"basis": "holdout", "years": 0, "sharpe": 0}, good | {"total_return": 0}
    assert "a profit is needed" in only_reason(reissued(run={"out_of_sample": [far, near]}))
    assert approval(reissued(run={"out_of_sample": [far, good]})).params == PARAMS


def test_costs_just_under_the_minimum_refuse():
    assert "It paid 0.999 bps" in only_reason(reissued(run={"cost_bps": 0.999}))


@pytest.mark.parametrize(("allowed", "words"), [(0, "1, where none may"), (2, "3, where 2 may")])
def test_the_allowed_breaches_may_be_reached_but_not_passed(allowed, words):
    policy = {"max_breaches": allowed}
    assert approval(reissued(run={"breaches": allowed}), policy).params == PARAMS
    assert words in only_reason(reissued(run={"breaches": allowed + 1}), policy)


def test_a_run_that_never_finished_refuses_for_its_lack_of_evidence_alone():
    error = refusal(reissued(edit=lambda document: document.update(run=None)))
    assert [reason.split()[:2] for reason in error.reasons] == [["No", "trade"], ["Nothing", "was"]]


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        ({"status": "fail", "category": "lookahead"}, "REJECT"),
        ({"status": "fail", "category": "statistics"}, "NEEDS_MORE_EVIDENCE"),
        ({"status": "skip", "required": True}, "NEEDS_MORE_EVIDENCE"),
    ],
)
def test_a_stated_pass_does_not_outrank_its_own_checks(check, verdict):
    certificate = reissued(edit=lambda document: document["checks"][0].update(check, summary="X."))
    assert only_reason(certificate) == f"The verdict is {verdict}, by completion. X."


def test_passing_checks_do_not_outrank_a_stated_rejection():
    certificate = reissued(edit=lambda document: document.update(verdict="REJECT"))
    assert only_reason(certificate) == "The verdict is REJECT."


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({}, "with prior_trials= (--prior-trials)"),
        ({"search": None}, "with n_trials= (--n-trials)"),
    ],
)
def test_an_assumed_trial_count_refuses_and_names_the_option(changes, remedy):
    def assume(document):
        document["inputs"].update(changes)
        document["inputs"]["trials"]["basis"] = "assumed"

    assert remedy in only_reason(reissued(edit=assume))


def test_a_certificate_may_be_exactly_as_old_or_as_early_as_is_allowed(monkeypatch):
    class Frozen(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2024, 1, 31, tzinfo=UTC)

    def issued(time):
        return reissued(edit=lambda document: document["about"].update(issued=time))

    monkeypatch.setattr(conditions, "datetime", Frozen)
    policy = {"max_age_days": 30}
    for time in ("2024-01-01T00:00:00+00:00", "2024-02-01T00:00:00+00:00"):
        assert approval(issued(time), policy).params == PARAMS
    assert "days old" in only_reason(issued("2023-12-31T23:59:59+00:00"), policy)
    assert "in the future" in only_reason(issued("2024-02-01T00:00:01+00:00"), policy)
    assert "age is unknown" in only_reason(issued("2024-01-30T00:00:00"), policy)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"min_confidence": 1}, "min_confidence is a fraction under 1"),
        ({"min_years": -1}, "min_years must be zero or more"),
        ({"min_fills": 0.5}, "min_fills must be a whole number"),
        ({"max_breaches": -1}, "max_breaches must be 0 or more"),
        ({"min_years": True}, "min_years must be a number"),
        (["min_years"], "not a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_threshold_that_cannot_be_meant_refuses(policy, words):
    assert words in only_reason(reissued(), policy)


def test_a_policy_may_accept_a_loss_or_a_lower_sharpe_ratio():
    certificate = reissued({"total_return": -0.05, "sharpe": 0.75, "baseline_sharpe": 1})
    assert approval(certificate, {"min_return": -0.1, "min_sharpe_margin": -0.5}).params == PARAMS


def test_the_approval_carries_the_certified_terms():
    shorting = {"type": "Shorting", "borrow_bps": "50", "gross_limit": "2"}
    certificate = reissued(settings={"shorting": shorting})
    terms = approval(certificate)
    assert (terms.certificate.id, terms.shorting) == (certificate.id, Shorting(50, 2))
    assert terms.limits == RiskLimits(max_gross_exposure=1, max_drawdown=0.5)


def test_without_limits_both_kinds_are_asked_for_unless_the_policy_waives_them():
    certificate = reissued(edit=lambda document: document["inputs"]["settings"].pop("limits"))
    assert refusal(certificate).reasons == [
        f"No {kind} limit was set. Verify again with {name} in limits= (--limits)."
        for kind, name in (("exposure", "max_gross_exposure"), ("loss", "max_drawdown"))
    ]
    assert approval(certificate, {"require_limits": False}).limits == RiskLimits()


def test_limits_that_cannot_be_rebuilt_are_never_approved_as_no_limits():
    certificate = reissued(edit=lambda d: d["inputs"]["settings"]["limits"].update(type="Mine"))
    assert "a class of your own" in only_reason(certificate)


def test_a_signature_is_checked_even_where_the_digest_was_redone():
    signature = json.loads(STORED)["signature"]
    edited = Certificate(reissued(run={"cost_bps": 7}).to_dict() | {"signature": signature})
    for key in (KEY, None):
        assert "its signature does not match" in only_reason(edited, key=key)
    assert "not signed" in only_reason(reissued(), key=KEY)


def test_a_refusal_tells_unreadable_input_from_an_unmet_condition(tmp_path):
    unmet = refusal(reissued({"years": 0}))
    assert unmet.unreadable is False
    assert unmet.reasons[0] in str(unmet)
    assert refusal(tmp_path / "none.json").unreadable is True
    assert refusal(reissued(), {"min_years": -1}).unreadable is True


def test_a_refusal_names_just_what_differs_from_the_certified_strategy():
    def signal(df, lookback=5):
        return 0 * df["close"]

    class Idle:
        def on_market_event(self, event, data):
            pass

    def differences(strategy, **params):
        return refusal(reissued(), strategy=strategy, params=params).reasons

    (code,) = differences(signal)
    assert code.endswith("not the code that was certified. Verify it again.")
    (instance,) = differences(Idle())
    assert instance.endswith("as it was before its first bar.")
    _, params = differences(signal, lookback=6)
    assert 'are {"lookback": 6}, but those certified are {"lookback": 5}' in params
    _, schedule = differences(Signal(signal, rebalance="monthly"))
    assert "rebalance=None" in schedule


def test_a_bare_function_is_matched_on_the_certified_schedule():
    def signal(df, lookback=5):
        return 0 * df["close"]

    def certified(code, keys):
        def edit(document):
            document["inputs"]["strategy"] = describe_strategy(code, PARAMS, "monthly")
            document["keys"] = keys

        return reissued(edit=edit)

    assert approval(certified(signal, []), strategy=signal).rebalance == "monthly"
    for compiled in (False, True):
        key = trial_key(Signal(signal, PARAMS, rebalance="monthly"), compiled)
        assert approval(certified("as a run", [key]), strategy=signal).rebalance == "monthly"


def test_a_figure_that_is_not_a_number_is_never_sealed():
    with pytest.raises(ValueError, match="JSON"):
        reissued(run={"cost_bps": float("nan")})


def test_a_certificate_of_version_1_is_never_approved():
    assert "of version 1" in refusal(FORMATS / "report-1").reasons[-1]


def test_the_remedy_for_no_window_fits_a_strategy():
    assert "Use walk_forward" in only_reason(reissued(run={"out_of_sample": []}))


def test_a_failure_is_named_before_a_check_that_was_not_made():
    def spoil(document):
        document["checks"][1].update(status="skip", summary="Skipped.")
        document["checks"][-1].update(status="fail", summary="Failed.")

    assert only_reason(reissued(edit=spoil)).endswith("Failed.")


def test_a_policy_may_be_the_table_of_a_settings_file(tmp_path):
    (path := tmp_path / "probation.toml").write_text('data = "a.csv"\n[policy]\nmin_years = 5')
    assert "of the 5 years needed" in only_reason(reissued(), path)
