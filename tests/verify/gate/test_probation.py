"""What the gate makes of a probation, from records that are written here by hand."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from gate_helpers import STORED, approval, reissued
from verify import GateError, keygen
from verify.certificates.record import opened
from verify.certificates.register import default_record

(WINDOW,) = json.loads(STORED)["run"]["out_of_sample"]
# A first probation needs evidence of 25. At 50, the confidence is 1 - 0.05 x 25 / 50 = 97.5%.
SCORE = {"failure": None, "breaches": 0, "evidence": 50, "peak_evidence": 50}
SCORE |= {"unseen_evidence": 25, "window": WINDOW | {"basis": "probation"}}
ENTRY = {"rehearsal": False, "at": "2024-01-02T22:00:00+00:00", "trial": 1, "hours": None}
ENTRY |= {"blind": True, "lifts": [], "lifting_score": None}
UNTESTED, REQUIRED = {"out_of_sample": []}, {"require_probation": True}


def reasons(certificate, *entries, policy=None, key=None, record=None, **score):
    """Why the gate refuses, after a probation with these entries and this score."""
    document = certificate.to_dict()
    with opened(record or default_record(document, False), write=True) as file:
        for entry in entries or [{}]:
            file.append(document, ENTRY | {"score": SCORE | score} | entry, key)
    try:
        approval(certificate, policy, record=record)
    except GateError as refusal:
        return " ".join(refusal.reasons)
    return ""


def with_check(name, **changes):
    def edit(document):
        next(check for check in document["checks"] if check["id"] == name).update(changes)

    return reissued(run=UNTESTED, edit=edit)


def test_the_confidence_comes_from_the_evidence_and_a_record_may_be_named(tmp_path):
    certificate, record = reissued(run=UNTESTED), tmp_path / "own.db"
    assert reasons(certificate, record=record, policy={"min_confidence": 0.975}) == ""
    assert "is 97.5%, and 97.6%" in reasons(certificate, policy={"min_confidence": 0.976})
    # On bars that it could have been picked for, each of its two trials is a look: 0.975².
    stricter = {"min_confidence": 0.96}
    assert "after 2 looks" in reasons(certificate, policy=stricter, unseen_evidence=24.9)


@pytest.mark.parametrize(("unseen", "is_settled"), [(25, True), (24.9, False)])
def test_clearing_on_unseen_bars_settles_luck_and_the_trial_count(unseen, is_settled):
    lucky = with_check("selection", status="fail")
    uncounted = reissued(run=UNTESTED, edit=lambda d: d["inputs"]["trials"].update(basis="assumed"))
    assert ("by selection" not in reasons(lucky, unseen_evidence=unseen)) is is_settled
    assert ("neither declared" not in reasons(uncounted, unseen_evidence=unseen)) is is_settled


@pytest.mark.parametrize(
    ("name", "status", "is_lifted"),
    [
        ("causality", "skip", True),
        ("determinism", "skip", True),
        ("causality", "fail", False),
        ("net_profit", "skip", False),
    ],
)
def test_timely_decisions_stand_in_only_for_a_look_ahead_check_that_was_not_made(
    name, status, is_lifted
):
    certificate = with_check(name, status=status)
    late = reasons(certificate)
    assert (f"by {name}" in late, "lifts no assumption" in late) == (True, is_lifted)
    assert f"by {name}" in reasons(certificate, {"lifting_score": SCORE, "lifts": ["columns"]})
    timely = reasons(certificate, {"lifting_score": SCORE, "lifts": ["look-ahead"]})
    assert (timely == "") is is_lifted


def test_an_assumption_that_the_policy_accepts_needs_no_lifting():
    rests = {"kind": "dates", "summary": "It is so."}
    certificate = reissued(run=UNTESTED, edit=lambda d: d["assumptions"].append(rests))
    assert reasons(certificate, policy={"accept": ["dates"]}) == ""
    assert reasons(certificate, {"lifting_score": SCORE, "lifts": ["dates"]}) == ""


def test_breaches_before_and_in_a_probation_add_up():
    found = reasons(reissued(run={"breaches": 1}), policy={"max_breaches": 2}, breaches=2)
    assert "limits: 3, where 2 may be" in found


@pytest.mark.parametrize("blind", [(True, True), (False, True)])
def test_stated_hours_matter_once_any_run_could_have_seen_later_bars(blind):
    entries = [{"blind": each, "hours": "09:30-16:00 UTC"} for each in blind]
    assert ("on your word" in reasons(reissued(), *entries, policy=REQUIRED)) is not all(blind)


@pytest.mark.parametrize(("hours", "is_refused"), [(23, False), (25, True)])
def test_an_entry_may_be_dated_at_most_a_day_ahead(hours, is_refused):
    at = (datetime.now(UTC) + timedelta(hours=hours)).isoformat()
    assert ("in the future" in reasons(reissued(), {"at": at}, policy=REQUIRED)) is is_refused


def test_a_record_needs_the_gates_key_only_if_the_pass_rests_on_it(tmp_path):
    private, public = keygen(tmp_path / "desk.key")
    alone, signed = reissued().signed(private), reissued({"years": 0.5}).signed(private)
    reliant = reissued(run=UNTESTED).signed(private)
    assert [reasons(alone), reasons(reliant), reasons(signed, key=private)] == ["", "", ""]
    assert approval(alone, key=public).certificate.id == alone.id
    assert approval(signed, key=public).certificate.id == signed.id
    with pytest.raises(GateError, match=r"record is not signed.*\n- Nothing was tested"):
        approval(reliant, key=public)
    with pytest.raises(GateError, match="record is not signed"):
        approval(alone, key=public, record=default_record(alone.to_dict(), False))
