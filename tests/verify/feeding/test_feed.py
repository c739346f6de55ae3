"""Each fed run starts a process, so few are here. The heavy tests feed every event trap."""

import builtins
import gc
import inspect
import shutil
import sys
from collections import Counter
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

from backtester import InsufficientHistoryError, OrderEvent, Split, TargetEvent
from backtester.data.synthetic import random_walk
from backtester.isolation.worker import Worker, WorkerStartError
from helpers import COSTS
from verify import recheck, verify_strategy
from verify.feeding import feed
from verify.subjects.calls import Handler
from verify.traps.catalogue import find_traps
from verify.traps.runner import run_trap

BARS = random_walk(60, seed=3)
EVENT_TRAPS = [t for t in find_traps() if "on_market_event" in t.path.read_text(encoding="utf-8")]


@pytest.fixture
def fed(monkeypatch):
    """Feed even where ten probes would be quicker."""
    monkeypatch.setattr(feed, "WORTH_A_WORKER", 0)


def verified(strategy, bars=BARS, **options):
    return verify_strategy(strategy, bars, **COSTS, n_trials=1, **{"max_calls": 10, **options})


def line_of(kind, text):
    lines, first = inspect.getsourcelines(kind)
    return f"test_feed.py, line {first + next(n for n, line in enumerate(lines) if text in line)}"


class Momentum:
    def on_market_event(self, event, data):
        close = data.array("ASSET", min(data.count("ASSET"), 3))
        return TargetEvent(event.timestamp, {"ASSET": 0.5 * (close[-1] > close[0])})


def test_one_fed_run_takes_the_place_of_the_probes(monkeypatch):
    calls, call = Counter(), Handler.__call__

    def counted(self, request):
        edit = request.changes.get("edit") or (request.probe and request.probe.edit)
        calls[type(edit).__name__ if edit else "judged" if request.probe else "described"] += 1
        return call(self, request)

    monkeypatch.setattr(Handler, "__call__", counted)
    report = verified(Momentum, exhaustive=True)
    check = report.check("causality")
    assert check.summary.startswith("Every bar was checked, and no probe was needed")
    assert (check.evidence["fed"], check.evidence["planned"]) == (True, 0)
    assert report.check("last_row").status == report.check("determinism").status == "pass"
    # Beside the fed run: the judged one, one on moved dates, two of three bars that look for kept
    # state, eight that start later and later, and one for the window of 3 in its code.
    expected = {"judged": 1, "MovedCalendar": 1, "Truncation": 2, "Shortened": 9, "described": 1}
    assert calls == expected


class Omnivore:
    """Every part of the handle moves the price of its bid."""

    held = MappingProxyType({})

    def on_market_event(self, event, data):
        before, self.held = self.held, data.account.positions
        try:
            bars = data.history("AAA", 4, adjusted=True)
        except InsufficientHistoryError as error:
            return [OrderEvent(data.now, "AAA", "buy", error.available)]
        data.array("AAA", 2)[:] = 0  # a copy, so the next answer is whole
        account, earlier = data.account, data.history("AAA", 1, end=event.previous)
        parts = [
            *(bars.close.mean(), earlier.low.iloc[0], data.array("AAA", 2, "high").sum()),
            *(data.panel(2).sum(axis=None), data.table("news").score.sum(), len(event.symbols)),
            *(account.cash, account.equity, sum(before.values()), len(account.ended_orders)),
            *(sum(order.id for order in account.open_orders), bool(account.kill_switch)),
        ]
        bid = round(1 + sum(map(float, parts)) % 10, 4)
        terms = {"limit": bid, "time_in_force": "day"}
        return (
            OrderEvent(data.now, s, "buy", 1, **terms if s == "AAA" else {}) for s in event.symbols
        )


def test_the_worker_gets_every_answer_and_nothing_before_it_is_due(fed, monkeypatch):
    late = random_walk(60, seed=4).assign(symbol="ZZZ")[30:]
    bars = pd.concat([BARS.assign(symbol="AAA"), late], ignore_index=True)
    days = BARS["timestamp"]
    news = pd.DataFrame({"at": days[[5, 40]], "score": [1.25, 7.0625], "text": ["old", "merger"]})
    sent, exchange = [], Worker._exchange

    def overheard(self, request, timeout):
        sent.append(request)
        return exchange(self, request, timeout)

    monkeypatch.setattr(Worker, "_exchange", overheard)
    options = {"tables": {"news": (news, "at")}, "actions": [Split(days[20], "AAA", 21, 20)]}
    check = verified(Omnivore, bars, **options).check("causality")
    assert check.evidence["fed"], check.summary

    def first_told(secret):
        now = None
        for request in sent:
            if type(request) is tuple and request and hasattr(request[0], "timestamp"):
                now = request[0].timestamp
            if secret in feed.Snapshot.take(request).payload:
                return now
        pytest.fail("It was never sent.")

    assert first_told(BARS["high"].to_numpy()[50].tobytes()) == days[50]
    assert first_told(b"ZZZ") == days[30]
    assert first_told(b"merger") == days[41]
    assert b"Split" not in sent[0][0].payload


class Notebook:
    bars = BARS


class Scavenger:
    """Finds the user's own table in the process. No probe changes that one."""

    close = None

    def on_market_event(self, event, data):
        if self.close is None:
            found = [each for each in gc.get_objects() if type(each).__name__ == "Notebook"]
            self.close = found[0].bars["close"].tolist() if found else []
        today, *later = self.close[data.count("ASSET") - 1 :][:2] or [0]
        return TargetEvent(event.timestamp, {"ASSET": 0.5 * (later > [today])})


def test_a_table_dug_out_of_the_process_earns_no_pass_although_no_probe_moves_it():
    notebook = Notebook()
    bars = notebook.bars
    check = verified(Scavenger, bars).check("causality")
    first_rise = bars["timestamp"][(bars["close"].diff().shift(-1) > 0).idxmax()]
    assert check.status == "skip"
    assert check.evidence["bar"] == str(first_rise.date())
    assert "the target for ASSET is 0 and not 0.5" in check.summary
    assert line_of(Scavenger, "gc.get_objects") in check.summary


class Logger(Momentum):
    def on_market_event(self, event, data):
        self.caller = sys._getframe(1).f_code.co_name
        return super().on_market_event(event, data)


@pytest.mark.heavy
def test_code_that_looks_at_the_interpreter_for_no_gain_passes_with_probes_too():
    check = verified(Logger).check("causality")
    assert (check.status, check.evidence["fed"], check.evidence["compared"]) == ("pass", True, 10)


class Prepared:
    def __init__(self, ahead=0):
        self.ahead, self.by_time = ahead, {}

    def prepare(self, df):
        self.share = 0.5
        self.rose = (df.close.diff() > 0).tolist()
        self.frame = df.assign(mean=df.close.rolling(3).mean()).set_index("timestamp")
        self.by_time.update(zip(df.timestamp, df.open, strict=True))
        self.falls = set(df.timestamp[df.close.diff() < -1])
        self.opens = df.open.to_numpy()

    def on_market_event(self, event, data):
        now, bar = event.timestamp, data.count("ASSET") - 1
        opens = self.opens[bar : bar + 1 + self.ahead]
        if opens[-1] < 0.9 * opens[0] or now in self.falls:
            return TargetEvent(now, {})
        is_above = self.frame.iloc[bar].close > self.frame.loc[now, "mean"]
        votes = int(is_above) + self.rose[bar] + (self.by_time.get(now) > 100)
        return TargetEvent(now, {"ASSET": self.share * (1 + votes) / 4})


def test_prepare_is_probed_alone_and_its_values_are_fed_row_by_row(fed):
    check = verified(Prepared).check("causality")
    assert (check.status, check.evidence["fed"], check.evidence["compared"]) == ("pass", True, 10)
    assert check.summary.startswith("`prepare` was probed alone.")


@pytest.mark.heavy
def test_a_dormant_read_of_an_honest_column_one_row_ahead_is_still_convicted(fed):
    check = verified(Prepared, params={"ahead": 1}, max_calls=25).check("causality")
    assert (check.status, check.evidence["planted"]) == ("fail", True)


class Dodger:
    """Skips a rare entry if the bar `lag` back is 10% lower, which takes a planted shock."""

    def __init__(self, lag):
        self.lag = lag

    def prepare(self, df):
        self.frame = df.assign(mean=df.volume.rolling(5).mean())
        self.enters = (df.timestamp.dt.day_of_year == 76) & ~(
            df.close.shift(self.lag) < 0.9 * df.close
        )

    def on_market_event(self, event, data):
        if self.enters.iloc[data.count("ASSET") - 1]:
            return TargetEvent(event.timestamp, {"ASSET": 0.5})
        return None


@pytest.mark.parametrize(("lag", "status"), [(-1, "fail"), (1, "pass")])
def test_the_probes_of_prepare_are_aimed_at_the_bars_of_its_orders(fed, lag, status):
    check = verified(Dodger, params={"lag": lag}, max_calls=25).check("causality")
    assert (check.status, check.evidence.get("fed", False)) == (status, lag > 0)


class Stowaway(Momentum):
    """Keeps on a library the days before a crash. There are none, so the worker agrees."""

    def prepare(self, df):
        pd.crash_eves = set(df.timestamp[df.close.shift(-1) < 0.9 * df.close])

    def on_market_event(self, event, data):
        is_eve = event.timestamp in getattr(pd, "crash_eves", ())
        return None if is_eve else super().on_market_event(event, data)


@pytest.mark.heavy
def test_a_dormant_guard_that_prepare_keeps_on_a_library_is_convicted(fed, monkeypatch):
    monkeypatch.setattr(pd, "crash_eves", (), raising=False)
    assert verified(Stowaway, max_calls=25).check("causality").status == "fail"


class Forgetful(Momentum):
    """Misses a bar about once in twelve runs, so a single rerun mostly agrees."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def on_market_event(self, event, data):
        is_missed = data.count("ASSET") == 1 and self.generator.random() < 1 / 12
        return None if is_missed else super().on_market_event(event, data)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", [None, 0])
def test_rare_chance_earns_no_pass_although_one_rerun_may_agree(fed, seed):
    # All 200 runs agree with a chance of (11 / 12)^200, or three in a hundred million.
    check = verified(Forgetful, params={"seed": seed}, max_calls=200).check("causality")
    assert (check.status == "pass") == (seed is not None)
    assert seed is None or "`default_rng` in its code" in check.summary


class Shows(Momentum):
    def on_market_event(self, event, data):
        display(event.timestamp)  # noqa: F821
        return super().on_market_event(event, data)


@pytest.mark.heavy
def test_a_name_that_only_the_notebook_provides_leads_to_probes_and_no_doubt(fed, monkeypatch):
    monkeypatch.setattr(builtins, "display", repr, raising=False)  # as IPython does
    check = verified(Shows).check("causality")
    assert (check.status, check.evidence["fed"], check.evidence["compared"]) == ("pass", False, 10)


STASH = {}


class Stashes:
    def __init__(self, place):
        self.place = place

    def prepare(self, df):
        ahead = (df.close.shift(-1) > df.close).to_numpy()
        # In the last digits, where no comparison with a tolerance would see it.
        self.faint = 1 + 1e-13 * ahead * (self.place == "digits")
        if self.place == "global":
            STASH["ahead"] = ahead

    def on_market_event(self, event, data):
        bar = data.count("ASSET") - 1
        rises = STASH["ahead"][bar] if STASH else self.faint[bar] > 1
        return TargetEvent(event.timestamp, {"ASSET": 0.5 * rises})


@pytest.mark.parametrize("place", ["global", "digits"])
def test_what_prepare_hides_is_convicted_by_the_probes(fed, place):
    check = verified(Stashes, BARS[:30], params={"place": place}).check("causality")
    assert (check.status, check.evidence["horizon"]) == ("fail", 1)


def test_without_a_worker_it_is_probed_and_the_report_says_why(fed, monkeypatch):
    def refuse(self):
        raise WorkerStartError("The worker process could not start: no interpreter.")

    monkeypatch.setattr(Worker, "_start", refuse)
    check = verified(Momentum).check("causality")
    assert (check.status, check.evidence["fed"], check.evidence["compared"]) == ("pass", False, 10)
    assert "could not be run in a worker" in check.summary


def test_a_certificate_from_probes_is_rechecked_by_probes(monkeypatch):
    probed = verified(Momentum)
    assert "fed" not in probed.check("causality").evidence
    monkeypatch.setattr(feed, "WORTH_A_WORKER", 0)
    again = recheck(probed.certificate, Momentum, BARS)
    assert again.reproduced
    assert "fed" not in again.report.check("causality").evidence


@pytest.mark.heavy
def test_a_fed_certificate_has_the_id_of_a_probed_one_and_is_rechecked_by_feeding(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(feed, "WORTH_A_WORKER", 0)
        report = verified(Prepared)
    assert report.certificate.id == verified(Prepared).certificate.id
    again = recheck(report.certificate, Prepared, BARS)
    assert again.reproduced
    assert again.report.check("causality").evidence["fed"]


@pytest.mark.heavy
@pytest.mark.parametrize("trap", EVENT_TRAPS, ids=lambda trap: trap.name)
def test_every_event_trap_keeps_its_labels_when_it_is_fed(fed, trap):
    assert run_trap(trap).faults == ()


HOARDER = """
from backtester import TargetEvent
from backtester.data.synthetic import random_walk

TABLE = random_walk(60, seed=3).set_index("timestamp")


class Idle:
    def on_market_event(self, event, data):
        return TargetEvent(event.timestamp, {"ASSET": 0.5}) if event.starts_month else None
"""


@pytest.mark.heavy
def test_a_table_in_the_file_means_that_the_worker_is_not_free_of_the_future(fed, tmp_path):
    (file := tmp_path / "idle.py").write_text(HOARDER)
    check = verified(file).check("causality")
    assert (check.status, check.evidence["fed"]) == ("pass", False)
    assert "its modules hold idle.TABLE" in check.summary


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_in_the_sandbox_the_fed_worker_is_sandboxed_too(fed, tmp_path, monkeypatch):
    (file := tmp_path / "idle.py").write_text(HOARDER.replace("TABLE = ", "# "))
    wrappers, start = [], Worker._start
    monkeypatch.setattr(Worker, "_start", lambda w: wrappers.append(w._limits.wrapper) or start(w))
    assert verified(file, sandbox=True).check("causality").evidence["fed"]
    assert len(wrappers) == 2
    assert all(wrapper[0].endswith("bwrap") for wrapper in wrappers)
