"""What a probation earns at the gate."""

from datetime import UTC
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from backtester import Agent, Model, RiskLimits, Shorting
from forward_helpers import (
    HISTORY,
    LIMITS,
    TERMS,
    TRENDING,
    certified,
    dated,
    evening,
    serve,
    trend,
)
from verify import GateError, keygen, require_pass, verify_agent, verify_forward
from verify.certificates.record import needed
from verify.certificates.register import default_record
from verify.forward import serve as serving
from verify.quality.fault_profit import FaultProfit

SHORT = {"min_years": 0.02}
FORECAST = TRENDING.assign(forecast=trend(TRENDING))


def follows(df):
    return df["forecast"]


def reasons(certificate, strategy=trend, policy=(), key=None, record=None):
    try:
        require_pass(certificate, strategy, key, SHORT | dict(policy), record=record)
    except GateError as refusal:
        return " ".join(refusal.reasons)
    return ""


@pytest.fixture
def on_time(monkeypatch):
    """Serve by the machine's clock, on each evening when the rule changes sides, and the last."""

    def play(certificate, strategy, bars, delay="0h", **options):
        new = trend(bars).to_numpy()[HISTORY - len(TRENDING) :]
        turns = len(bars) - len(new) + 1 + np.flatnonzero(np.diff(new, prepend=0))
        for stop in (*turns, len(bars)):
            time = (evening(bars[:stop]) + pd.Timedelta(delay)).tz_localize(UTC)
            monkeypatch.setattr(serving, "machine_time", lambda time=time: time)
            found = verify_forward(certificate, strategy, bars[:stop], **options)
        return found

    return play


def test_a_cleared_probation_is_an_out_of_sample_window_until_others_join_it(certificate):
    private, public = keygen("desk.key")
    assert "Nothing was tested out of sample" in reasons(certificate)
    verify_forward(certificate, trend, TRENDING[: HISTORY + 3], sign=private)
    assert "still serving" in reasons(certificate)
    found = verify_forward(certificate, trend, TRENDING, sign=private)
    assert found.status == "cleared"
    assert reasons(certificate, policy={"require_probation": True}) == ""
    assert "In its probation there are 0.23 years" in reasons(certificate, policy={"min_years": 1})
    assert "In its probation, the confidence" in reasons(
        certificate, policy={"min_confidence": 1 - 1e-9}
    )
    assert reasons(certificate.signed(private), key=public) == ""
    other, its_public = keygen("other.key")
    assert "record is not signed" in reasons(certificate.signed(other), key=its_public)
    assert "served no probation" in reasons(
        dated(certificate, 1), record=default_record(certificate.to_dict(), False)
    )


def test_a_policy_can_require_one_and_a_failed_one_is_always_refused():
    certificate = certified(trend, limits=LIMITS, holdout=0.8)
    assert reasons(certificate) == ""
    required = {"require_probation": True}
    assert "requires a cleared probation" in reasons(certificate, policy=required)
    verify_forward(certificate, trend, TRENDING[: HISTORY + 2])
    assert (reasons(certificate), reasons(certificate, policy=required)[:19]) == (
        "",
        "It is still serving",
    )
    ruin = TRENDING[: HISTORY + 3].copy()
    ruin.loc[HISTORY + 2, ["open", "high", "low", "close"]] *= (
        0.2 if trend(ruin)[HISTORY] > 0 else 1.8
    )
    assert verify_forward(certificate, trend, ruin, real_jumps=True).status == "failed"
    assert "failed its probation: it passed its certified drawdown" in reasons(certificate)


def test_a_rehearsal_is_refused_unless_the_policy_accepts_its_clock(certificate):
    assert serve(certificate, trend, TRENDING).status == "cleared"
    assert "rehearsal" in reasons(certificate, record="forward.db")
    assert reasons(certificate, policy={"accept": ["clock"]}, record="forward.db") == ""


@pytest.fixture(scope="module")
def vouched():
    return certified(follows, FORECAST, limits=LIMITS, vouch=["forecast"])


def test_late_decisions_clear_on_the_users_word_and_lift_nothing(vouched):
    found = verify_forward(vouched, follows, FORECAST)
    assert (found.status, found.lifts) == ("cleared", [])
    assert "still rests on: columns" in found.notes[-1]
    assert "lifts no assumption" in reasons(vouched, follows)
    assert reasons(vouched, follows, {"accept": ["columns"]}) == ""


def test_timely_decisions_lift_what_was_vouched_for(vouched, on_time):
    assert on_time(vouched, follows, FORECAST).lifts == ["columns"]
    assert reasons(vouched, follows) == ""


def test_every_probation_is_a_trial_whatever_its_folder_or_file(certificate, tmp_path, monkeypatch):
    def begin(certificate, **options):
        return verify_forward(certificate, trend, TRENDING[: HISTORY + 1], **options)

    assert begin(certificate, now="2016-01-01").needed == 25  # a rehearsal uses up nothing
    first = begin(certificate)
    monkeypatch.chdir(tmp_path.parent)
    assert begin(certificate).head == first.head
    assert (first.needed, begin(dated(certificate, 1)).needed) == (25, 200)
    for trial in (3, 4):
        again = begin(certificate, record=tmp_path / "new.db")
        assert (again.trials, "It began before" in again.notes[1]) == (trial, True)
        assert f"{again.needed:,.0f} needed" in reasons(certificate, record=tmp_path / "new.db")
        (tmp_path / "new.db").unlink()
    assert begin(certificate).needed == 25


def test_a_record_from_another_machine_brings_its_trials(certificate, monkeypatch):
    verify_forward(certificate, trend, TRENDING[:HISTORY], record="desk.db")
    monkeypatch.setenv("PROBATION_RECORDS", "elsewhere")
    found = verify_forward(dated(certificate, 1), trend, TRENDING[:HISTORY], record="desk.db")
    assert found.trials == 2


def test_endless_trials_share_a_chance_of_5_percent():
    assert 0.0499 < sum(1 / needed(trial) for trial in range(1, 10_000)) < 0.05


def test_one_that_was_picked_after_its_bars_were_seen_settles_no_trials(monkeypatch):
    certificate = certified(trend, limits=LIMITS, n_trials=None)
    verify_forward(certificate, trend, TRENDING[: HISTORY + 1], record="late.db")
    caught_up = verify_forward(certificate, trend, TRENDING, record="late.db")
    assert (caught_up.status, "could have been picked" in " ".join(caught_up.notes)) == (
        "cleared",
        True,
    )
    assert "neither declared nor journalled" in reasons(certificate, record="late.db")
    monkeypatch.setenv("PROBATION_RECORDS", "elsewhere")
    for bars in (TRENDING[: HISTORY + 3], TRENDING):
        monkeypatch.setattr(serving, "machine_time", lambda bars=bars: evening(bars))
        verify_forward(certificate, trend, bars)
    assert reasons(certificate) == ""


def test_its_age_counts_from_its_last_bar_and_not_from_the_last_run(certificate):
    verify_forward(certificate, trend, TRENDING)
    assert "days old" in reasons(certificate, policy={"max_age_days": 30})
    since = (pd.Timestamp.now() - TRENDING["timestamp"].iloc[-1]).days
    assert reasons(certificate, policy={"max_age_days": since + 2}) == ""


@pytest.mark.parametrize("is_breached", [False, True])
def test_a_breach_in_its_probation_counts_even_if_the_certificate_passes_alone(is_breached):
    def grows(df):
        return trend(df) * np.where(is_breached & (np.arange(len(df)) >= HISTORY), 1, 0.5)

    limits = RiskLimits(max_gross_exposure=0.7, max_drawdown=0.5)
    certificate = certified(grows, limits=limits, holdout=0.8)
    assert reasons(certificate, grows) == ""
    verify_forward(certificate, grows, TRENDING[: HISTORY + 3])
    assert ("Breaches of its risk limits" in reasons(certificate, grows)) == is_breached


@pytest.mark.parametrize(("spread", "lifts"), [(0, ["spread"]), (0.2, [])])
def test_a_vouched_spread_is_lifted_only_if_it_clears_on_the_bars_own(
    on_time, monkeypatch, spread, lifts
):
    certificate = certified(trend, limits=LIMITS, vouch=["spread"])
    estimate = SimpleNamespace(likely=spread, least=spread)
    monkeypatch.setattr(FaultProfit, "spreads", [estimate])
    found = on_time(certificate, trend, TRENDING)
    assert (found.status, found.lifts) == ("cleared", lifts)
    assert ("rests on your word" in reasons(certificate)) == (not lifts)


def test_a_stated_session_is_the_users_word(vouched, on_time):
    hours = "09:30-16:00 America/New_York"
    found = on_time(vouched, follows, FORECAST, delay="10h", hours=hours)
    assert found.lifts == ["columns"]
    assert 'accept = ["hours"]' in reasons(vouched, follows)
    assert reasons(vouched, follows, {"accept": "hours"}) == ""


def decide(tools):
    closes = [float(bar["close"]) for bar in tools.get_bars(symbol="ASSET", count=6)["bars"]]
    held = sum(float(each["quantity"]) for each in tools.get_positions()["positions"])
    if change := (500 if closes[-1] > closes[0] else -500) - held:
        side = "buy" if change > 0 else "sell"
        tools.place_order(symbol="ASSET", side=side, quantity=int(abs(change)))


def test_an_agent_whose_look_ahead_was_not_checked_earns_its_pass(on_time):
    agent, bars = Agent(decide, model=Model(print, "a model")), TRENDING[HISTORY - 30 :]
    terms = {**TERMS, "limits": LIMITS, "shorting": Shorting(100, 1)}
    certificate = dated(verify_agent(agent, bars[:30], **terms).certificate)
    assert "causality" in reasons(certificate, agent)
    assert on_time(certificate, agent, bars).lifts == ["look-ahead"]
    assert reasons(certificate, agent) == ""
