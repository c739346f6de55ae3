"""The guard's state file. SQLite gives the lock and the all-or-nothing write on every system."""

import contextlib
import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import asdict
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from backtester.events import Side
from backtester.live.memory import Memory, Sent, Shown
from backtester.risk import RiskLimitError
from backtester.risk.rules import RiskState

APPLICATION_ID = int.from_bytes(b"PRBG")
VERSION = 1
BUSY_SECONDS = 30


class _Lost(Exception):
    """The file is gone or damaged, so that only a new one will do."""


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Tells a deleted state from a first start.
        self._witness = path.with_name(f"{path.name}.used")
        self._was_used = False

    @contextlib.contextmanager
    def locked(self) -> Iterator[Memory]:
        """The memory, for this caller alone. It is saved after a denial too: a trip must last."""
        with contextlib.ExitStack() as stack:
            with self._denying():
                # A connection of its own, so that threads and forked processes share nothing.
                db = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None)
                stack.callback(db.close)
                db.execute("PRAGMA synchronous = EXTRA")
                is_expected = self._is_expected()  # asked first: the witness follows the commit
                db.execute("BEGIN IMMEDIATE")
                before = self._read(db, is_expected)
                memory = Memory() if before is None else _decoded(before)
            try:
                yield memory
            finally:
                with self._denying():
                    if (text := _encoded(memory)) != before:
                        db.execute("REPLACE INTO guard VALUES (1, ?, ?)", (text, _digest(text)))
                    db.execute("COMMIT")
                    self._was_used = True
                    if not self._witness.exists():
                        self._witness.write_text(f"A guard uses {self.path.name}.\n", "utf-8")

    def replace_if_lost(self) -> None:
        """A damaged file is kept beside the new one. One that was never a guard's is left alone."""
        try:
            with self.locked():
                return
        except RiskLimitError as error:
            if not isinstance(error.__cause__, _Lost) or not self._is_expected():
                raise
        with self._denying():
            if self.path.stat().st_size:
                self.path.replace(f"{self.path}.damaged-{time.time_ns()}")
            self._witness.unlink(missing_ok=True)
        self._was_used = False

    def _is_expected(self) -> bool:
        return self._was_used or self._witness.exists()

    def _read(self, db: sqlite3.Connection, is_expected: bool) -> str | None:
        (owner,) = db.execute("PRAGMA application_id").fetchone()
        if not self.path.stat().st_size:
            if is_expected:
                raise _Lost("it was deleted or emptied")
            db.execute("CREATE TABLE guard (id INTEGER PRIMARY KEY, state TEXT, sha256 TEXT)")
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {VERSION}")
            return None
        if owner != APPLICATION_ID:
            raise _Lost("it is not a guard's state")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
            raise RiskLimitError(
                "state",
                f"{self.path} is of version {version}, and this release reads up to version "
                f"{VERSION}. Upgrade Probation",
            )
        row = db.execute("SELECT state, sha256 FROM guard").fetchone()
        if row is None or _digest(str(row[0])) != row[1]:
            raise _Lost("its content does not match its checksum")
        return str(row[0])

    @contextlib.contextmanager
    def _denying(self) -> Iterator[None]:
        try:
            yield
        except (_Lost, sqlite3.Error, OSError, ValueError, LookupError, TypeError) as error:
            code = getattr(error, "sqlite_errorname", "")
            cause: Exception = error
            if code.startswith("SQLITE_BUSY"):
                remedy = "Another guard is holding it: see whether its account() hangs"
            elif isinstance(error, OSError) or code.startswith(_ACCESS_CODES):
                remedy = "Name a file in a folder that exists, can be written and has room"
            else:
                cause = _Lost(error)
                cause.__cause__ = error
                remedy = "Restore it, or name a new file"
                if self._is_expected():
                    remedy = "It may have held a trip. Check the account, then call reset()"
            reason = f"{self.path} cannot be used, as {error}. {remedy}"
            raise RiskLimitError("state", reason) from cause


_ACCESS_CODES = tuple(f"SQLITE_{c}" for c in ("CANTOPEN", "READONLY", "FULL", "IOERR", "PERM"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _encoded(memory: Memory) -> str:
    return json.dumps(asdict(memory), default=str)


def _decoded(text: str) -> Memory:
    document = json.loads(text)
    risk = _exact(document["risk"], "peak_equity", "last_equity", "day_start_equity")
    risk["day"] = risk["day"] and date.fromisoformat(risk["day"])
    sent: list[dict[str, Any]] = [
        _exact(order, "limit", "stop", "quantity", "unseen", "filled")
        | {"side": Side(order["side"])}
        for order in document["sent"]
    ]
    shown = {symbol: Shown(*map(Decimal, sizes)) for symbol, sizes in document["shown"].items()}
    return Memory(RiskState(**risk), [Sent(**order) for order in sent], shown)


def _exact(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return fields | {name: Decimal(fields[name]) for name in names if fields[name] is not None}
