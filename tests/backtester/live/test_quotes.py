"""The age of a price, and the time when the user's clock fails."""

from datetime import UTC, timedelta
from types import SimpleNamespace

import pandas as pd
import pytest

from backtester import RiskLimitError, UsageError
from backtester.live import quotes
from backtester.live.quotes import GuardClock, Quotes, denying, to_moment
from guard_helpers import NOON, reading


def quoted(as_of):
    return Quotes(reading(as_of=as_of), pd.Timestamp(NOON), pd.Timedelta(minutes=5))


@pytest.mark.parametrize(("edge", "past", "refusal"), [(-300, -301, "stale"), (60, 61, "clocks")])
def test_a_price_may_be_five_minutes_old_or_one_minute_early(edge, past, refusal):
    assert quoted(NOON + timedelta(seconds=edge))("AAA") == 100
    as_of = {"AAA": NOON, "BBB": NOON + timedelta(seconds=past)}
    with pytest.raises(RiskLimitError, match=refusal):
        quoted(as_of).require_fresh(["AAA", "BBB"])


def test_a_time_of_zero_is_no_time():
    with pytest.raises(UsageError):
        to_moment(0, "as_of")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (KeyError("cash"), r"account cannot be read\. KeyError\('cash'\)"),
        (UsageError("It is empty."), r"account cannot be read\. It is empty"),
        (RiskLimitError("state", "it is lost"), "it is lost"),
    ],
)
def test_any_error_becomes_a_denial_that_names_it(error, words):
    with pytest.raises(RiskLimitError, match=words), denying("account"):
        raise error


@pytest.mark.parametrize(
    ("worked", "last_seen", "estimate"),
    [(True, 5_000, 1_030), (False, 5_000, 5_030), (False, 0, 9_030)],
)
def test_a_clock_that_fails_is_carried_on_by_the_machines(monkeypatch, worked, last_seen, estimate):
    machine = SimpleNamespace(time=lambda: 9_000, monotonic=lambda: 100)
    monkeypatch.setattr(quotes, "time", machine)
    clock = GuardClock([1_000][:worked].pop, UTC, lambda: last_seen)
    assert (clock.now().fault is None) is worked
    machine.monotonic = lambda: 130
    assert (clock.now().seconds, clock.now().fault.rule) == (estimate, "clock")


def test_a_zone_must_be_given():
    with pytest.raises(UsageError, match="timezone must be"):
        GuardClock(list, None, float)
