"""The guard's state when clocks, disks and brokers fail, its log, and its owner's commands."""

import contextlib
import copy
import json
import re
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from click.testing import CliRunner

from backtester import CancelEvent, GuardState, OpenOrder, RiskLimitError
from backtester.live import store
from guard_helpers import NOON, Broker, decision, execute
from helpers import FIXTURES, ROOT, buy, day, sell
from verify.cli import app


@pytest.fixture
def broker(tmp_path):
    return Broker(tmp_path / "guard.db")


@contextlib.contextmanager
def unwritable(broker):
    with contextlib.closing(sqlite3.connect(broker.path)) as db, pytest.MonkeyPatch.context() as m:
        m.setattr(store, "BUSY_SECONDS", 0)
        m.setattr(store, "BUSY_AGAIN_SECONDS", 0)
        db.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("days", [1, 3650, -3650])
def test_one_wrong_time_neither_freezes_the_day_nor_restarts_it(broker, days):
    guard = broker.guard(max_orders_per_day=2, max_daily_loss=0.05, max_position_value=5000)
    assert decision(guard, buy(40)) == "sent"
    broker.fields["equity"] = 9600
    broker.wait(days=days)
    guard.observe()
    broker.now = NOON
    decisions = [decision(guard, buy(size)) for size in (11, 1, 1)]
    assert decisions == ["max_position_value", "sent", "max_orders_per_day"]
    assert GuardState(broker.path).status()["day_start_equity"] == "10000"
    broker.wait(days=1)
    assert decision(guard, buy(1)) == "sent"
    broker.fields["equity"] = 9119
    assert "from 9,600 at the day's start" in guard.observe().kill_switch


def test_a_send_dated_far_ahead_does_not_hold_its_shares_for_good(broker):
    guard, broker.fields["positions"] = broker.guard(), {"AAA": 10}
    broker.wait(days=3650)
    assert decision(guard, sell(10)) == "sent"
    broker.now = NOON
    assert [decision(guard, sell(10)) for _ in range(2)] == ["shorting"] * 2
    broker.wait(minutes=10)
    assert decision(guard, sell(10)) == "sent"


@pytest.mark.parametrize("killer", ["itself", "its owner"])
def test_a_kill_does_not_wait_for_the_account_and_stops_the_stalled_order(broker, killer):
    def hanging():
        asked.set()
        assert answered.wait(30)
        return broker.account()

    asked, answered = threading.Event(), threading.Event()
    guard = broker.guard({"account": hanging})
    with ThreadPoolExecutor(1) as pool:
        stalled = pool.submit(decision, guard, buy(1))
        assert asked.wait(30)
        (guard if killer == "itself" else GuardState(broker.path)).kill()
        answered.set()
    assert (stalled.result(), broker.sent) == ("kill_switch", [])


def test_a_kill_stops_an_order_that_is_being_written(broker, monkeypatch):
    def slow_disk(self, db):
        if any(self.latest.sent()) and not killer.ident:
            killer.start()
            while not guard._kills:
                time.sleep(0.001)
        save(self, db)

    guard, save = broker.guard(), store.Store._save
    killer = threading.Thread(target=guard.kill)
    monkeypatch.setattr(store.Store, "_save", slow_disk)
    assert (decision(guard, buy(1)), broker.sent) == ("kill_switch", [])
    killer.join()
    assert GuardState(broker.path).status()["pending"] == []


def test_a_reading_that_was_overtaken_gives_no_room_twice(broker):
    def slow():
        old = broker.account()
        if not broker.sent:
            assert decision(other, buy(50)) == "sent"
            broker.fields["positions"] = {"AAA": 50}
            other.observe()
        return old

    other = broker.guard(max_position_value=5000)
    guard = broker.guard({"account": slow}, max_position_value=5000)
    assert decision(guard, buy(50)) == "max_position_value"


@pytest.mark.parametrize("cause", ["kill", "loss"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_trip_that_cannot_be_written_is_held_until_it_can(broker, cause, is_shared):
    guard, broker.fields["positions"] = broker.guard(max_drawdown=0.1), {"AAA": 10}
    guard.observe()
    with unwritable(broker):
        if cause == "kill":
            with pytest.raises(RiskLimitError, match="holding it"):
                guard.kill()
        else:
            broker.fields["equity"] = 8000
        assert guard.observe().kill_switch
        decisions = [decision(guard, order) for order in (buy(1), sell(10), sell(10))]
        assert decisions == ["state", "sent", "state"]
    broker.fields["equity"] = 10_000
    if is_shared:
        assert broker.guard().observe().kill_switch is None
    assert decision(guard, buy(1)) == "kill_switch"
    state = GuardState(broker.path)
    assert state.status()["kill_switch"]
    assert [order["side"] for order in state.status()["pending"]] == ["sell"]
    logged = [e["allowed"] for e in state.log() if e["kind"] == "decision"]
    assert logged == [False, True, False, False]


def test_a_peak_that_cannot_be_written_is_held_too(broker):
    guard = broker.guard(max_drawdown=0.1)
    guard.observe()
    with unwritable(broker):
        broker.fields["equity"] = 14_500
        assert decision(guard, buy(1)) == "state"
    broker.fields["equity"] = 10_450
    broker.guard().observe()
    assert "from 14,500 at the peak" in guard.observe().kill_switch


def test_a_copy_of_a_guard_shares_its_state(broker):
    guard = broker.guard(max_position_value=5000)
    assert decision(guard, buy(30)) == "sent"
    assert decision(copy.deepcopy(guard), buy(21)) == "max_position_value"


def test_the_logs_positions_add_up_after_readings_that_were_held(broker):
    guard = broker.guard()
    guard.observe()
    with unwritable(broker):
        broker.fields["positions"] = {"AAA": 5}
        assert decision(guard, buy(1)) == "state"
    broker.fields["positions"] = {"BBB": 2}
    broker.guard().observe()
    guard.observe()
    held = {}
    for entry in GuardState(broker.path).log():
        held |= entry.get("positions", {})
    assert held == {"BBB": "2"}


def test_a_reading_with_stale_prices_counts_too(broker):
    guard = broker.guard(max_drawdown=0.1)
    broker.fields |= {"positions": {"AAA": 1}, "as_of": NOON - timedelta(days=1)}
    with pytest.raises(RiskLimitError, match="stale"):
        guard.observe()
    broker.fields["equity"] = 8999
    assert "max_drawdown" in guard.observe().kill_switch


def test_a_symbol_that_is_sold_out_or_not_shown_yet_needs_no_price(broker):
    guard, broker.fields["positions"] = broker.guard(max_gross_exposure=0.5), {"AAA": 10}
    assert [decision(guard, order) for order in (sell(10), buy(30, "BBB"))] == ["sent"] * 2
    broker.fields |= {"positions": {}, "prices": {"CCC": 100}}
    decisions = [decision(guard, buy(size, "CCC")) for size in (21, 20)]
    assert decisions == ["max_gross_exposure", "sent"]


def test_a_guard_follows_prices_and_orders_in_other_symbols(broker):
    guard, broker.fields["positions"] = broker.guard(max_gross_exposure=0.5), {"BBB": 40}
    assert decision(guard, buy(11)) == "max_gross_exposure"
    broker.fields["prices"]["BBB"] = 50
    assert decision(guard, buy(11)) == "sent"
    broker.fields["open_orders"].append(OpenOrder("BBB", "buy", 20, limit=50))
    assert [decision(guard, buy(size)) for size in (10, 9)] == ["max_gross_exposure", "sent"]


def test_an_order_writes_only_its_own_symbol_and_asks_for_a_full_sync(broker, monkeypatch):
    def traced(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_trace_callback(statements.append)
        return db

    symbols, statements, connect = [f"S{n}" for n in range(40)], [], sqlite3.connect
    broker.fields |= {"positions": dict.fromkeys(symbols, 1), "prices": dict.fromkeys(symbols, 1)}
    guard = broker.guard(max_gross_exposure=1)
    guard.observe()
    monkeypatch.setattr(sqlite3, "connect", traced)
    assert decision(guard, buy(1, "S7")) == "sent"
    assert set(re.findall(r"S\d+", " ".join(statements))) == {"S7"}
    for pragma in ("PRAGMA fullfsync = ON", "PRAGMA synchronous = EXTRA"):
        assert statements.count(pragma) == statements.count("COMMIT") > 0


def test_the_log_has_every_reading_and_decision(broker):
    guard = broker.guard(max_position_value=5000)
    decision(guard, buy(30, limit=99))
    broker.fields |= {"positions": {"AAA": 30}, "cash": 7030, "previous_equity": 9900}
    decision(guard, buy(30))
    guard.place(CancelEvent(day(1), 7))
    decision(broker.guard({"account": lambda: 1 / 0}), sell(1))
    entries = list(GuardState(broker.path).log())
    assert [entry.pop("id") for entry in entries] == [*range(1, 9)]
    times, keys = [entry.pop("time") for entry in entries], [e.pop("key", 0) for e in entries]
    assert (times, keys[1]) == (sorted(times), keys[2])
    reading = {"kind": "reading", "clock": NOON.isoformat(), "equity": "10000"}
    reading |= {"open_orders": 0, "faults": []}
    order = {"kind": "decision", "symbol": "AAA", "side": "buy", "quantity": "30", "stop": None}
    order |= {"price": "100", "exit": False}
    assert "come to 6,000 in AAA" in entries[4].pop("reason")
    assert entries[:6] == [
        reading | {"cash": "10000", "previous_equity": None, "positions": {}},
        order | {"limit": "99", "allowed": True, "rule": None, "reason": None},
        {"kind": "outcome", "outcome": "accepted"},
        reading | {"cash": "7030", "previous_equity": "9900", "positions": {"AAA": "30"}},
        order | {"limit": None, "allowed": False, "rule": "max_position_value"},
        {"kind": "cancel", "symbol": None, "order_id": "7"},
    ]
    assert [(e["kind"], e.get("rule")) for e in entries[6:]] == [
        ("failure", None),
        ("decision", "account"),
    ]
    assert [entry["id"] for entry in GuardState(broker.path).log(after=6)] == [7, 8]
    for statement in ("DELETE FROM log", "UPDATE log SET kind = ''"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            execute(broker.path, statement)


@pytest.mark.parametrize("damage", ["DELETE FROM books", "UPDATE books SET state = state || ' '"])
def test_a_damaged_symbol_row_denies(broker, damage):
    decision(broker.guard(), buy(1))
    execute(broker.path, damage)
    assert decision(broker.guard(), buy(1)) == "state"


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_opens_whole(broker, version):
    # At noon it saw 10,000, sent a buy of 30 AAA that never showed, and was killed by hand.
    shutil.copy(FIXTURES / "formats" / f"guard-state-{version}.db", broker.path)
    status = GuardState(broker.path).status()
    assert status | {"read_at": None} == {
        **{"kill_switch": "this is a sample", "read_at": None, "day": "2024-01-02"},
        **dict.fromkeys(("equity", "peak_equity", "day_start_equity"), "10000"),
        **{"orders_today": 1, "positions": {}},
        "pending": [{"symbol": "AAA", "side": "buy", "quantity": "30", "awaits_approval": False}],
    }
    kinds = [entry["kind"] for entry in GuardState(broker.path).log()]
    assert kinds == (["migration"] if version == 1 else ["reading", "decision", "outcome", "trip"])
    assert broker.guard().observe().open_orders == [OpenOrder("AAA", "buy", 30, limit=99)]
    with contextlib.closing(sqlite3.connect(broker.path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


def test_the_manual_lists_every_kind_of_entry():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "src/backtester").rglob("*.py"))
    kinds = set(re.findall(r'(?:memory|guard|self)\.log\(\s*"(\w+)"', source))
    log = (ROOT / "docs/reference/guard-state.md").read_text("utf-8").split("| `kind` | When")[1]
    assert kinds == set(re.findall(r"^\| `(\w+)`", log.split("\n\n")[0], re.MULTILINE))


def owner(broker, *words):
    return CliRunner().invoke(app, [*words, "--state", broker.path], catch_exceptions=False)


def test_the_owner_sees_kills_and_resets_a_running_guard(broker):
    guard, broker.fields["positions"] = broker.guard(max_drawdown=0.1), {"BBB": 3}
    decision(guard, buy(2))
    status = owner(broker, "guard-status")
    assert status.exit_code == 0
    for line in ("Kill switch: off", "Positions: 3 BBB", "Sent, not yet shown: buy 2 AAA"):
        assert line in status.stdout
    assert owner(broker, "guard-kill", "--reason", "[bold]odd fills").exit_code == 0
    assert decision(guard, buy(1)) == "kill_switch"
    status = owner(broker, "guard-status")
    assert (status.exit_code, "ON, as [bold]odd fills" in status.stdout) == (1, True)
    broker.fields["equity"] = 8000
    guard.observe()
    assert owner(broker, "guard-reset").exit_code == 0
    assert decision(guard, buy(1)) == "sent"
    broker.fields["equity"] = 7199
    guard.observe()
    status = json.loads(owner(broker, "guard-status", "--json").stdout)
    assert "7,199 from 8,000" in status["kill_switch"]
    entries = map(json.loads, owner(broker, "guard-log").stdout.splitlines())
    kinds = [entry["kind"] for entry in entries if entry["kind"] in ("trip", "reset")]
    assert kinds == ["trip", "reset", "trip"]


def test_a_reset_forgives_no_loss_that_comes_after_it(broker):
    guard = broker.guard(max_drawdown=0.1)
    guard.observe()
    owner(broker, "guard-reset")
    broker.fields["equity"] = 8000
    assert decision(guard, buy(1)) == "kill_switch"


def test_the_owner_replaces_a_lost_state_under_a_running_guard(broker):
    guard = broker.guard()
    guard.observe()
    broker.path.unlink()
    assert (decision(guard, buy(1)), owner(broker, "guard-status").exit_code) == ("state", 2)
    assert owner(broker, "guard-reset").exit_code == 0
    assert decision(guard, buy(1)) == "sent"


@pytest.mark.parametrize("command", ["guard-status", "guard-kill", "guard-reset", "guard-log"])
def test_a_misspelt_state_is_refused_and_not_created(broker, command):
    outcome = owner(broker, command)
    assert (outcome.exit_code, "No guard has used" in outcome.stderr) == (2, True)
    assert list(broker.path.parent.iterdir()) == []


def test_an_order_that_could_not_be_written_is_logged_as_denied_and_counts_for_nothing(
    broker, monkeypatch
):
    def full_disk(self, db):
        if any(self.latest.sent()):
            raise OSError("the disk is full")
        save(self, db)

    guard, save = broker.guard(), store.Store._save
    monkeypatch.setattr(store.Store, "_save", full_disk)
    assert decision(guard, buy(1)) == "state"
    state = GuardState(broker.path)
    (entry,) = (e for e in state.log() if e["kind"] == "decision")
    assert (entry["allowed"], entry["rule"], "disk is full" in entry["reason"]) == (
        False,
        "state",
        True,
    )
    assert state.status()["orders_today"] == 0


def test_a_kill_stops_an_order_that_is_being_sent_again(broker, monkeypatch):
    guard = broker.guard()
    send = guard.admit(buy(1)(day(1)))
    monkeypatch.setattr(guard._admission, "require_allowed", lambda *_: guard._kills.append("now"))
    with pytest.raises(RiskLimitError, match="kill switch"):
        guard.readmit(send)


def test_the_switch_is_known_without_the_file_only_if_it_is_on(broker):
    guard = broker.guard()
    guard.observe()
    with unwritable(broker), pytest.raises(RiskLimitError, match="holding it"):
        _ = guard.kill_switch
    guard.kill("now")
    with unwritable(broker):
        assert guard.kill_switch == "now"


def test_the_equity_of_a_reading_that_was_overtaken_still_counts(broker):
    def slow():
        if other.latest.readings:
            return broker.account()
        other.observe()
        return broker.account() | {"equity": 8000, "positions": {"AAA": 1}}

    other = broker.guard()
    assert (
        "8,000 from 10,000"
        in broker.guard({"account": slow}, max_drawdown=0.1).observe().kill_switch
    )
    equities = [e["equity"] for e in GuardState(broker.path).log() if e["kind"] == "reading"]
    assert equities == ["10000", "8000", "10000"]


def test_a_reading_is_logged_with_its_faults_and_only_a_sound_clock_dates_it(broker):
    broker.guard().kill()
    state = GuardState(broker.path)
    broker.fields["open_orders"] = [OpenOrder("AAA", "buy", 1), OpenOrder("AAA", "buy", "?")]
    assert state.status()["read_at"] is None
    broker.guard({"clock": lambda: 1 / 0}).poll()
    assert state.status()["day"] is None
    broker.fields["open_orders"] = "?"
    broker.guard().poll()
    assert (state.status()["day"], state.status()["read_at"]) == ("2024-01-02", NOON.isoformat())
    logged = [(e["clock"], e["equity"], e["open_orders"], len(e["faults"])) for e in state.log(1)]
    assert logged == [(None, "10000", 2, 2), (NOON.isoformat(), "10000", None, 1)]


def test_a_guard_that_has_used_its_file_can_replace_it(broker):
    guard = broker.guard()
    guard.observe()
    for file in broker.path.parent.iterdir():
        file.unlink()
    with pytest.raises(RiskLimitError, match="may have held a trip"):
        guard.place(buy(1)(day(1)))
    guard.reset()
    assert decision(guard, buy(1)) == "sent"


def test_a_state_of_version_1_is_dated_at_the_start_of_its_day(broker):
    shutil.copy(FIXTURES / "formats" / "guard-state-1.db", broker.path)
    guard = broker.guard()
    assert guard.kill_switch
    assert guard.latest.time == NOON.timestamp() - 12 * 3600
