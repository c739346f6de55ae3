"""The guard's state file, and the JSON that its rows hold.

It is an SQLite file, which gives locking and all-or-nothing writes on every system. Its table
`books` has one row for each symbol's state.
"""

import contextlib
import hashlib
import json
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from backtester.events import Side
from backtester.live.account import Standing
from backtester.live.memory import Day, Memory, Unsaved
from backtester.live.symbol_state import Sent, SymbolState
from backtester.risk import RiskLimitError
from backtester.risk.rules import RiskState

APPLICATION_ID = int.from_bytes(b"PRBG")
VERSION = 2
BUSY_SECONDS = 10
BUSY_AGAIN_SECONDS = 1  # after a failure, so that an exit does not wait at every step
_NEW_IN_VERSION_2 = (
    "CREATE TABLE books (symbol TEXT PRIMARY KEY, state TEXT, sha256 TEXT)",
    "CREATE TABLE log (id INTEGER PRIMARY KEY, time TEXT, kind TEXT, facts TEXT)",
    *(
        f"CREATE TRIGGER no_{verb} BEFORE {verb} ON log "
        "BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END"
        for verb in ("update", "delete")
    ),
    f"PRAGMA user_version = {VERSION}",
)
_LOG_PAGE = 1000
_AMOUNTS = "previous_equity", "forgiven_close", "reset_at"


class _Lost(Exception):
    """The file is gone or damaged, and has to be replaced."""


class Store:
    """Loads and saves a guard's Memory.

    `latest` is the memory as last seen. `fault` is why the file last failed, until it works again.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.latest = path, Memory()
        self.fault: RiskLimitError | None = None
        # This marker file tells a deleted state from a first start.
        self._marker = path.with_name(f"{path.name}.used")
        self._was_used = False
        self._lock = threading.Lock()
        self._row: str | None = None  # the row of `guard` that `latest` was read from or saved as

    def __reduce__(self) -> tuple[type["Store"], tuple[Path]]:
        """A copy, as for a worker process, shares the file and has a lock of its own."""
        return Store, (self.path,)

    @contextlib.contextmanager
    def locked(self) -> Iterator[Memory]:
        """Lock the file and yield the memory. It is saved even after a denial, so a trip lasts.

        If the file cannot be used, the body still runs, on the memory as last seen. Its changes are
        held for the next write, and RiskLimitError is raised after it.
        """
        with self._lock, contextlib.ExitStack() as stack:
            with contextlib.suppress(RiskLimitError), self._denying():
                db = stack.enter_context(self._connected())
                is_expected = self.is_expected()  # asked first: the marker is written later
                db.execute("BEGIN IMMEDIATE")
                self._load(db, is_expected)
                self.fault = None
            try:
                yield self.latest
            finally:
                if self.fault:
                    raise self.fault.with_traceback(None)
                with self._denying():
                    self._save(db)

    def entries(self, after: int, kind: str = "%") -> Iterator[dict[str, Any]]:
        """The log, read in pages so that a slow reader holds up no guard."""
        query = "SELECT id, time, kind, facts FROM log WHERE id > ? AND kind LIKE ? ORDER BY id"
        while True:
            with self._denying(), self._connected() as db:
                rows = db.execute(f"{query} LIMIT ?", (after, kind, _LOG_PAGE)).fetchall()
                page = [{"id": n, "time": t, "kind": k, **json.loads(f)} for n, t, k, f in rows]
            if not page:
                return
            yield from page
            after = page[-1]["id"]

    def replace_if_lost(self) -> None:
        """Start afresh if the file is lost, keeping a damaged one. Other files are left alone."""
        try:
            with self.locked():
                return
        except RiskLimitError as error:
            if not isinstance(error.__cause__, _Lost) or not self.is_expected():
                raise
        with self._denying():
            if self.path.stat().st_size:
                self.path.replace(f"{self.path}.damaged-{time.time_ns()}")
            self._marker.unlink(missing_ok=True)
        self._was_used = False

    def is_expected(self) -> bool:
        """Whether a guard has used this file before, so that it ought to exist."""
        return self._was_used or self._marker.exists()

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """A connection of its own, so that threads and forked processes share none."""
        timeout = BUSY_AGAIN_SECONDS if self.fault else BUSY_SECONDS
        connection = sqlite3.connect(self.path, timeout=timeout, isolation_level=None)
        with contextlib.closing(connection) as db:
            db.execute("PRAGMA synchronous = EXTRA")
            # On macOS, a plain fsync stops at the drive's cache.
            db.execute("PRAGMA fullfsync = ON")
            yield db

    def _load(self, db: sqlite3.Connection, is_expected: bool) -> None:
        """Bring `latest` up to the file, which is laid out or migrated if need be."""
        (owner,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if not self.path.stat().st_size:
            if is_expected:
                raise _Lost("it was deleted or emptied")
            db.execute("CREATE TABLE guard (id INTEGER PRIMARY KEY, state TEXT, sha256 TEXT)")
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            row, memory, version = None, Memory(), 0
        elif owner != APPLICATION_ID or version < 1:
            raise _Lost("it is not a guard's state")
        elif version > VERSION:
            raise RiskLimitError(
                "state",
                f"{self.path} is of version {version}, and this release reads up to version "
                f"{VERSION}. Upgrade Probation",
            )
        else:
            row = _checked(*db.execute("SELECT state, sha256 FROM guard").fetchone() or ("", ""))
            if version == 1:
                memory = from_version_1(row)
                row = None
            elif row == self._row:
                return
            else:
                rows = db.execute("SELECT state, sha256 FROM books")
                memory = decoded(row, [_checked(*state) for state in rows])
        if version < VERSION:
            for statement in _NEW_IN_VERSION_2:
                db.execute(statement)
        memory.take_over(self.latest)
        self.latest, self._row = memory, row

    def _save(self, db: sqlite3.Connection) -> None:
        """Write only what changed, so that an order takes no longer in a large account."""
        memory, unsaved, row = self.latest, self.latest.unsaved, self._row
        revision = json.loads(row)["revision"] if row else ""
        if unsaved.entries or unsaved.symbols or encoded(memory, revision) != row:
            row = encoded(memory, uuid.uuid4().hex)
            db.execute("REPLACE INTO guard VALUES (1, ?, ?)", (row, _digest(row)))
        for symbol in unsaved.symbols:
            db.execute("DELETE FROM books WHERE symbol = ?", (ascii(symbol),))
            if symbol in memory.by_symbol:
                state = encoded_symbol(symbol, memory.by_symbol[symbol])
                db.execute(
                    "INSERT INTO books VALUES (?, ?, ?)", (ascii(symbol), state, _digest(state))
                )
        for entry in unsaved.entries:
            facts = {name: fact for name, fact in entry.items() if name not in ("time", "kind")}
            values = entry["time"], entry["kind"], to_json(facts)
            db.execute("INSERT INTO log VALUES (NULL, ?, ?, ?)", values)
        db.execute("COMMIT")
        self._row, memory.unsaved, self._was_used = row, Unsaved(), True
        if not self._marker.exists():
            self._marker.write_text(f"A guard uses {self.path.name}.\n", "utf-8")

    @contextlib.contextmanager
    def _denying(self) -> Iterator[None]:
        try:
            yield
        except RiskLimitError as error:
            self.fault = error
            raise
        except (_Lost, sqlite3.Error, OSError, ValueError, LookupError, TypeError) as error:
            code = getattr(error, "sqlite_errorname", "")
            cause: Exception = error
            if code.startswith("SQLITE_BUSY"):
                remedy = "Another program is holding it: close that one"
            elif isinstance(error, OSError) or code.startswith(_ACCESS_CODES):
                remedy = "Name a file in a folder that exists, can be written and has room"
            else:
                cause = _Lost(error)
                cause.__cause__ = error
                remedy = "Restore it, or name a new file"
                if self.is_expected():
                    remedy = "It may have held a trip. Check the account, then reset the guard"
            reason = f"{self.path} cannot be used, as {error}. {remedy}"
            self.fault = RiskLimitError("state", reason)
            raise self.fault from cause


_ACCESS_CODES = tuple(f"SQLITE_{c}" for c in ("CANTOPEN", "READONLY", "FULL", "IOERR", "PERM"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _checked(text: object, digest: object) -> str:
    if _digest(str(text)) != digest:
        raise _Lost("its content does not match its checksum")
    return str(text)


def to_json(document: object) -> str:
    """Amounts become decimal strings, never with an exponent."""
    return json.dumps(document, default=lambda v: f"{v:f}" if isinstance(v, Decimal) else str(v))


def encoded(memory: Memory, revision: str) -> str:
    """Return the memory as JSON, with only a count of its symbols. `revision` names this write."""
    kept = {name: getattr(memory, name) for name in ("time", "readings", "left_day", *_AMOUNTS)}
    return to_json(
        {"revision": revision, "risk": vars(memory.risk), "books": len(memory.by_symbol)} | kept
    )


def encoded_symbol(symbol: str, state: SymbolState) -> str:
    return to_json({"symbol": symbol} | state._asdict() | {"sent": [*map(vars, state.sent)]})


def decoded(text: str, states: list[str]) -> Memory:
    document = _exact(json.loads(text), *_AMOUNTS)
    memory = Memory(_risk(document["risk"]), document["time"], document["readings"])
    vars(memory).update({name: document[name] for name in _AMOUNTS})
    if left := document["left_day"]:
        memory.left_day = Day(date.fromisoformat(left[0]), left[1], Decimal(left[2]))
    for state in map(json.loads, states):
        symbol, sent = state.pop("symbol"), tuple(map(_sent, state.pop("sent")))
        memory.by_symbol[symbol] = SymbolState(**_exact(state, *state), sent=sent)
    if len(memory.by_symbol) != document["books"]:
        raise ValueError("some of its positions or orders are missing")
    return memory


def from_version_1(text: str) -> Memory:
    """Read a version 1 state, which had one row, with no time and no log."""
    document = json.loads(text)
    memory = Memory(_risk(document["risk"]))
    if memory.risk.day:
        memory.time = datetime.combine(memory.risk.day, datetime.min.time(), UTC).timestamp()
    for symbol, (position, buying, selling) in document["shown"].items():
        memory.by_symbol[symbol] = SymbolState(Decimal(position), Decimal(buying), Decimal(selling))
    for order in document["sent"]:
        memory.add(_sent(order))
    memory.unsaved.symbols.update(memory.by_symbol)
    held = {symbol: state.position for symbol, state in memory.by_symbol.items() if state.position}
    memory.log("migration", from_version=1, positions=held)
    return memory


def _risk(fields: dict[str, Any]) -> RiskState:
    risk = _exact(fields, "peak_equity", "last_equity", "day_start_equity")
    risk["day"] = risk["day"] and date.fromisoformat(risk["day"])
    return RiskState(**risk)


def _sent(fields: dict[str, Any]) -> Sent:
    sent = _exact(fields, "limit", "stop", "quantity", "unseen", "filled", "price")
    sent.update(side=Side(sent["side"]), standing=Standing(sent.get("standing", "firm")))
    return Sent(**sent)


def _exact(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return fields | {name: Decimal(fields[name]) for name in names if fields.get(name) is not None}
