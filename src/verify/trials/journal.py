"""A SQLite record of every strategy tried, so that a verdict can allow for the whole search.

docs/reference/formats.md describes the format.
"""

import contextlib
import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import pandas as pd

from backtester import MarketData, Result, on_run
from backtester.core.errors import ProbationError, UsageTypeError
from verify.identity import documents
from verify.identity.code_key import code_key
from verify.identity.hashes import sha256_of
from verify.trials.market_signature import KEPT_SYMBOLS, MarketSignature, exact_digest, markets_of

APPLICATION_ID = int.from_bytes(b"PRBJ")
VERSION = 2
BUSY_SECONDS = 60

# Rows that agree in these are repeats. ifnull is needed, as SQLite treats nulls as distinct.
IDENTITY = "dataset, key, first, last, tuning, ifnull(holdout, ''), ifnull(cutoff, '')"

_DATASETS = """CREATE TABLE datasets (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    label TEXT NOT NULL,
    zone TEXT,
    symbols INTEGER NOT NULL,
    bars INTEGER NOT NULL,
    times BLOB NOT NULL,
    marks BLOB NOT NULL
)"""
_TRIALS = (
    """CREATE TABLE trials (
        id INTEGER PRIMARY KEY,
        dataset INTEGER NOT NULL REFERENCES datasets (id),
        key TEXT NOT NULL,
        name TEXT NOT NULL,
        params TEXT NOT NULL,
        first INTEGER NOT NULL,
        last INTEGER NOT NULL,
        tuning INTEGER NOT NULL,
        recorded TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
        holdout INTEGER,
        cutoff INTEGER,
        code TEXT,
        strategy TEXT,
        recording INTEGER NOT NULL DEFAULT 0
    )""",
    f"CREATE UNIQUE INDEX trials_once ON trials ({IDENTITY})",
    f"PRAGMA user_version = {VERSION}",
)
_SCHEMA = (_DATASETS, *_TRIALS, f"PRAGMA application_id = {APPLICATION_ID}")
_COLUMNS_1 = "id, dataset, key, name, params, first, last, tuning, recorded"
_MIGRATION = (
    "ALTER TABLE trials RENAME TO trials_1",
    *_TRIALS,
    f"INSERT INTO trials ({_COLUMNS_1}) SELECT {_COLUMNS_1} FROM trials_1",
    "DROP TABLE trials_1",
)
NAMED_SYMBOLS = 3
TIMES = ("first", "last", "holdout", "cutoff")
SHOWN = ["recorded", "name", "params", "data", "first", "last", "tuning", "key"]
SHOWN += ["holdout", "cutoff", "code"]


class JournalError(ProbationError):
    """A trial journal that cannot be opened, read or written."""


def create(path: Path) -> None:
    """Make a journal of a missing or empty file, and check that any other file is one."""
    with _connected(path, "rwc") as db:
        db.execute("BEGIN")
        if _is_blank(db, path):
            db.execute("ROLLBACK")
            db.execute("BEGIN IMMEDIATE")
            if _is_blank(db, path):  # another process may have come first
                for statement in _SCHEMA:
                    db.execute(statement)
        _require_journal(db, path)
        db.execute("COMMIT")


@contextlib.contextmanager
def transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a transaction on a new connection, so that threads and processes share nothing.

    A file of version 1 is migrated as part of its first write, so that reading changes nothing.
    """
    with _connected(path, "rw") as db:
        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        if _require_journal(db, path) < VERSION and write:
            for statement in _MIGRATION:
                db.execute(statement)
        yield db
        db.execute("COMMIT")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a transaction to read. A row that cannot be decoded is reported as a damaged file."""
    with transaction(path) as db:
        try:
            yield db
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise _explained(error, path) from error


@contextlib.contextmanager
def _connected(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    address = f"{path.as_uri()}?mode={mode}"
    try:
        db = sqlite3.connect(address, timeout=BUSY_SECONDS, isolation_level=None, uri=True)
        with contextlib.closing(db):
            yield db
    except (sqlite3.Error, zlib.error, OSError, UnicodeDecodeError) as error:
        raise _explained(error, path) from error


def _is_blank(db: sqlite3.Connection, path: Path) -> bool:
    db.execute("PRAGMA application_id")  # undoes a creation that was cut short
    return not path.stat().st_size


def _require_journal(db: sqlite3.Connection, path: Path) -> int:
    """Check that the file is a journal that this release can read, and return its version."""
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise _not_a_journal(path)
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
        raise JournalError(
            f"{path} is a journal of version {version}, and this release reads up to version "
            f"{VERSION}. Upgrade Probation. The file was left as it is."
        )
    return int(version)


def _not_a_journal(path: Path) -> JournalError:
    return JournalError(
        f"{path} is not a trial journal, and was left as it is. "
        'Name a new file, such as "trials.db".'
    )


def _explained(error: Exception, path: Path) -> JournalError:
    code = getattr(error, "sqlite_errorname", "")
    if code == "SQLITE_NOTADB":
        return _not_a_journal(path)
    if path.is_dir():
        remedy = "That is a folder: name a file in it."
    elif not path.parent.is_dir():
        remedy = "Its folder does not exist: create it, or choose another path."
    elif not path.exists() and code == "SQLITE_CANTOPEN":
        remedy = "The file is gone, or its folder is read-only: put it back, or start a new one."
    elif code.startswith("SQLITE_BUSY"):
        remedy = "Another program is holding it: close that program."
    elif code.startswith("SQLITE_CORRUPT") or not isinstance(error, sqlite3.Error | OSError):
        remedy = "It is damaged: restore a copy, or start a new one and pass prior_trials=."
    else:
        remedy = "Check that the file and its folder can be written, and that the disk has room."
    return JournalError(f"Cannot use the journal {path} ({error}). {remedy}")


@dataclass(frozen=True)
class Trial:
    """One strategy with one set of parameters, run on the bars from `first` to `last`."""

    key: str
    name: str
    params: Mapping[str, Any]  # plain JSON
    first: int  # nanoseconds, like the other times
    last: int
    tuning: bool = False  # only tried inside a walk-forward
    holdout: int | None = None  # the first bar of the holdout that it was judged on
    cutoff: int | None = None  # the first bar after trained_until or model_cutoff
    code: str | None = None  # the same for any name and parameters; version 1 did not keep it
    strategy: str | None = None  # what was tried, if `key` also depends on the bars
    recording: bool = False  # it recorded a model's answers, which may differ next time


@dataclass(frozen=True, kw_only=True)
class Entry(Trial):
    """A recorded trial, with how it relates to the one that is being judged."""

    market: int  # shared by tables of the same symbols
    table_end: int  # the last bar of its table, which a search may not have been shown
    zoned: bool  # its times are in UTC, not on the wall clock
    same_bars: bool
    same_code: bool


STORED = [field.name for field in fields(Trial)]


class Journal:
    """A SQLite file of trials. Pass it to a verification as `journal=`.

    Opening one records nothing by itself. To record every run, use `keep_journal`.

    Args:
        path: The file, which is created if it is missing.

    Raises:
        JournalError: The file is not a journal, or cannot be opened.

    Example:
        >>> from verify import Journal
        >>> len(Journal("trials.db").to_frame())
        0
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = _resolved(path)
        create(self.path)
        self._unwritten: list[tuple[MarketData, list[Trial]]] = []
        self._replaced: Journal | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each trial on each data set, period and holdout, oldest first."""
        self._flush()
        with reading(self.path) as db:
            tables = {at: rest for at, *rest in db.execute("SELECT id, label, zone FROM datasets")}
            rows = []
            for dataset, recorded, trial in _read_trials(db):
                label, zone = tables[dataset]
                row = {**vars(trial), "recorded": pd.Timestamp(recorded), "data": label}
                for name in TIMES:
                    row[name] = pd.Timestamp(row[name], tz=zone)
                rows.append(row)
            return pd.DataFrame(rows, columns=SHOWN)

    def close(self) -> None:
        """Stop recording runs. The journal can still be read, and passed as `journal=`."""
        with _lock:
            active = _active if self._is_recording else None
            if active:
                _activate(None)
                active._flush()
            self._flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Stop recording, and resume the journal that was being kept before the block."""
        with _lock:
            resumed = self._replaced if self._is_recording else _active
            try:
                self.close()
            finally:
                _activate(resumed)

    def __repr__(self) -> str:
        try:
            with transaction(self.path) as db:
                (count,) = db.execute("SELECT count(DISTINCT key) FROM trials").fetchone()
            contents = f"{count:,} trial{'' if count == 1 else 's'}"
        except JournalError:
            contents = "unreadable"
        state = "recording" if self._is_recording else "not recording"
        return f"<Journal {self.path}: {contents}, {state}>"

    # The rest serves the verifier, and is not public.

    def record(self, data: MarketData, trials: Iterable[Trial]) -> None:
        """Write all the trials or none. Repeats are ignored; a failed write is retried later."""
        with _lock:
            self._unwritten.append((data, list(trials)))
            self._flush()

    def history(self, data: MarketData, made: Sequence[Trial] = ()) -> list[Entry]:
        """Return the trials on any of these bars, and those of the same code as `made` on any.

        The bars may have had another name or adjustment. The oldest trial comes first.
        """
        self._flush()
        first, last = data.timeline[[0, -1]].tolist()
        with reading(self.path) as db:
            rows = [(dataset, trial) for dataset, _, trial in _read_trials(db)]
            kin = _keys_of_same_code(made, [trial for _, trial in rows])
            overlapping = {at for at, t in rows if t.first <= last and t.last >= first}
            wanted = overlapping | {at for at, trial in rows if trial.key in kin}
            stored = {at: _read_dataset(db, at) for at in wanted}
            digest, whole = exact_digest(data), MarketSignature.of(data)
            same = {
                at for at in overlapping if stored[at][0] == digest or stored[at][1].matches(whole)
            }
            found = [(at, t, at in same and t.first <= last and t.last >= first) for at, t in rows]
            found = [(at, t, same_bars) for at, t, same_bars in found if same_bars or t.key in kin]
            if not found:
                return []
            signatures = {at: stored[at][1] for at, _, _ in found}
            markets = dict(zip(signatures, markets_of(list(signatures.values())), strict=True))
            return [
                Entry(
                    **vars(trial),
                    market=markets[at],
                    table_end=int(signatures[at].clocks[0, -1]),
                    zoned=len(signatures[at].clocks) > 1,
                    same_bars=same_bars,
                    same_code=trial.key in kin,
                )
                for at, trial, same_bars in found
            ]

    @property
    def _is_recording(self) -> bool:
        return _active is not None and _active.path == self.path

    def _flush(self) -> None:
        with _lock:
            if not self._unwritten:
                return
            try:
                with transaction(self.path, write=True) as db:
                    for data, trials in self._unwritten:
                        _write(db, data, trials)
            except JournalError as error:
                count = sum(len(trials) for _, trials in self._unwritten)
                raise JournalError(
                    f"{error} Unwritten trials ({count:,}) wait in this process, and are written "
                    "when the journal is next used or keep_journal is given another path."
                ) from error
            except Exception:
                self._unwritten.pop()  # a malformed trial must not block all later ones
                raise
            self._unwritten.clear()


_lock = threading.RLock()
_active: Journal | None = None
_stop_listening = None


def keep_journal(path: str | os.PathLike[str]) -> Journal:
    """Record every `Engine.run()` and verification from now on, and count them in verdicts.

    Args:
        path: The journal's SQLite file, which is created if it is missing.

    Returns:
        The Journal. Recording stops at its `close()`, or at the end of its `with` block.

    Raises:
        JournalError: The file is not a journal, or cannot be opened.

    Example:
        >>> from backtester import BpsCommission, BuyAndHold, Engine, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import keep_journal
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> with keep_journal("trials.db") as journal:
        ...     result = Engine(random_walk(40), BuyAndHold(), initial_cash=10_000, **costs).run()
        >>> len(journal.to_frame())
        1
    """
    journal = Journal(path)
    with _lock:
        if _active:
            journal._unwritten, _active._unwritten = _active._unwritten, []
        journal._replaced = _active
        _activate(journal)
        journal._flush()
    return journal


def journal_for(given: Journal | str | os.PathLike[str] | None) -> Journal | None:
    """Return the journal that was given, or else the one that `keep_journal` has open."""
    if given is None or isinstance(given, Journal):
        return given or _active
    return _active if _active and _active.path == _resolved(given) else Journal(given)


def _activate(journal: Journal | None) -> None:
    global _active, _stop_listening
    _active = journal
    if journal and not _stop_listening:
        _stop_listening = on_run(_record_run)
    elif _stop_listening and not journal:
        _stop_listening()
        _stop_listening = None


def _record_run(result: Result) -> None:
    if journal := _active:
        inputs, times = result.inputs, result.inputs.data.timeline
        first, last = times[[inputs.settings.first_bar(inputs.data), -1]].tolist()
        params = documents.plain(dict(inputs.params))
        key, code = key_of_run(result, params), _code_of_run(result)
        journal.record(inputs.data, [Trial(key, inputs.name, params, first, last, code=code)])


def key_of_run(result: Result, params: Mapping[str, Any]) -> str:
    """Return the hash that identifies the strategy and parameters of a finished run."""
    try:
        return documents.trial_key(result.inputs.strategy.restore())
    except Exception:
        # Without the code, two runs are the same trial only if they placed the same orders.
        return sha256_of([result.inputs.name, params, result.orders.to_csv(lineterminator="\n")])


def name_key(name: str) -> str:
    """Return a hash of the code's name, for code that cannot be read or copied."""
    return sha256_of(name)


def _code_of_run(result: Result) -> str:
    try:
        return code_key(result.inputs.strategy.restore())
    except Exception:
        return name_key(result.inputs.name)


def _keys_of_same_code(made: Sequence[Trial], known: Sequence[Trial]) -> set[str]:
    """Return the keys of the trials that ran the same code as those just `made`.

    Equal keys prove equal code, which also links rows whose `code` is missing or differs.
    """
    keys = {trial.key for trial in made}
    codes = {trial.code for trial in (*made, *known) if trial.code and trial.key in keys}
    codes |= {name_key(trial.name) for trial in made}
    return keys | {trial.key for trial in known if trial.code in codes}


def _write(db: sqlite3.Connection, data: MarketData, trials: list[Trial]) -> None:
    if not trials:
        return
    dataset = _dataset_id(db, data)
    db.executemany(
        f"INSERT INTO trials (dataset, {', '.join(STORED)}) "
        f"VALUES (:dataset, {', '.join(f':{name}' for name in STORED)}) "
        # Repeating a trial that version 1 recorded fills in the columns that it lacked.
        f"ON CONFLICT ({IDENTITY}) DO UPDATE SET code = excluded.code, "
        "strategy = excluded.strategy, recording = excluded.recording WHERE code IS NULL",
        [
            vars(trial)
            | {"dataset": dataset, "name": _storable(trial.name)}
            | {"params": json.dumps(dict(trial.params))}
            for trial in trials
        ],
    )


def _read_trials(db: sqlite3.Connection) -> Iterator[tuple[int, str, Trial]]:
    """Yield each trial with its dataset and recording time. Version 1 has fewer columns."""
    cursor = db.execute("SELECT * FROM trials ORDER BY id")
    names = [column[0] for column in cursor.description]
    for values in cursor:
        row = dict(zip(names, values, strict=True))
        row["params"] = json.loads(row["params"])
        row |= {name: bool(row.get(name)) for name in ("tuning", "recording")}
        row |= {name: int(row[name]) for name in TIMES if row.get(name) is not None}
        yield row["dataset"], row["recorded"], Trial(**{n: row[n] for n in STORED if n in row})


def _dataset_id(db: sqlite3.Connection, data: MarketData) -> int | None:
    digest = exact_digest(data)
    if known := db.execute("SELECT id FROM datasets WHERE digest = ?", (digest,)).fetchone():
        return int(known[0])
    label = ", ".join(data.symbols[:NAMED_SYMBOLS])
    if len(data.symbols) > NAMED_SYMBOLS:
        label += f" and {len(data.symbols) - NAMED_SYMBOLS:,} more"
    zone = None if data.zone is None else "UTC"
    return db.execute(
        "INSERT INTO datasets (digest, label, zone, symbols, bars, times, marks) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        (digest, _storable(label), zone, *MarketSignature.of(data, KEPT_SYMBOLS).pack()),
    ).lastrowid


def _read_dataset(db: sqlite3.Connection, dataset: int) -> tuple[str, MarketSignature]:
    digest, *packed = db.execute(
        "SELECT digest, symbols, bars, times, marks FROM datasets WHERE id = ?", (dataset,)
    ).fetchone()
    return digest, MarketSignature.unpack(*packed)


def _storable(text: str) -> str:
    """Replace what is not valid UTF-8, which a name taken from a file name may hold."""
    return text.encode(errors="replace").decode()


def _resolved(path: object) -> Path:
    """Return the absolute path, so that changing folder does not start another journal."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if text in ("", ":memory:") or "\0" in text:
        raise UsageTypeError(f'A journal is the path of a file, such as "trials.db", not {path!r}.')
    return Path(text).expanduser().resolve()
