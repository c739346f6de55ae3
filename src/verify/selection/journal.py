"""A lasting record of every strategy tried, so that a verdict can price the whole search."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from backtester import MarketData, Result, on_run
from backtester.errors import UsageTypeError
from verify.certificates import documents
from verify.certificates.identity import sha256_of
from verify.selection import journal_file
from verify.selection.journal_file import JournalError
from verify.selection.sketch import KEPT_SYMBOLS, Sketch, exact_digest

NAMED_SYMBOLS = 3


@dataclass(frozen=True)
class Trial:
    """One strategy with one set of parameters, scored on the bars from `first` to `last`."""

    key: str
    name: str
    params: Mapping[str, Any]  # plain JSON
    first: int  # nanoseconds
    last: int
    tuning: bool = False  # only tried inside a walk-forward


class Journal:
    """The trials in one SQLite file. `keep_journal` opens one and records every run in it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = _resolved(path)
        journal_file.create(self.path)
        self._unwritten: list[tuple[MarketData, list[Trial]]] = []
        self._replaced: Journal | None = None

    def to_frame(self) -> pd.DataFrame:
        """One row for each trial and each table and period that it was run on, oldest first."""
        self._flush()
        with journal_file.reading(self.path) as db:
            rows = db.execute(
                "SELECT recorded, name, params, label, zone, first, last, tuning, key "
                "FROM trials JOIN datasets ON datasets.id = dataset ORDER BY trials.id"
            ).fetchall()
            return pd.DataFrame(
                [
                    (
                        *(pd.Timestamp(recorded), name, json.loads(params), label),
                        *(pd.Timestamp(time, tz=zone) for time in (first, last)),
                        *(bool(tuning), key),
                    )
                    for recorded, name, params, label, zone, first, last, tuning, key in rows
                ],
                columns=["recorded", "name", "params", "data", "first", "last", "tuning", "key"],
            )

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
        """The journal that was being kept before the block is kept again after it."""
        with _lock:
            resumed = self._replaced if self._is_recording else _active
            try:
                self.close()
            finally:
                _activate(resumed)

    def __repr__(self) -> str:
        try:
            with journal_file.transaction(self.path) as db:
                (count,) = db.execute("SELECT count(DISTINCT key) FROM trials").fetchone()
            contents = f"{count:,} trial{'' if count == 1 else 's'}"
        except JournalError:
            contents = "unreadable"
        state = "recording" if self._is_recording else "not recording"
        return f"<Journal {self.path}: {contents}, {state}>"

    # The rest serves the verifier, and is not public.

    def record(self, data: MarketData, trials: Iterable[Trial]) -> None:
        """All or none. A repeat adds nothing, and what cannot be written now is written later."""
        with _lock:
            self._unwritten.append((data, list(trials)))
            self._flush()

    def trials(self, data: MarketData) -> list[Trial]:
        """Those scored on any of these bars, under whatever name or adjustment, oldest first."""
        self._flush()
        digest, whole = exact_digest(data), Sketch.of(data)
        with journal_file.reading(self.path) as db:
            rows = db.execute(
                "SELECT dataset, key, name, params, first, last, tuning FROM trials "
                "WHERE first <= ? AND last >= ? ORDER BY id",
                (int(data.timeline[-1]), int(data.timeline[0])),
            ).fetchall()
            stored = {at: _read_dataset(db, at) for at in {row[0] for row in rows}}
            same = {
                at
                for at, (its_digest, sketch) in stored.items()
                if its_digest == digest or sketch.matches(whole)
            }
            found: dict[tuple[Any, ...], Trial] = {}
            for dataset, key, name, params, first, last, tuning in rows:
                if dataset in same:
                    trial = Trial(key, name, json.loads(params), first, last, bool(tuning))
                    found.setdefault((key, first, last, tuning), trial)
        return list(found.values())

    @property
    def _is_recording(self) -> bool:
        return _active is not None and _active.path == self.path

    def _flush(self) -> None:
        with _lock:
            if not self._unwritten:
                return
            try:
                with journal_file.transaction(self.path, write=True) as db:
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
    """Record every `engine.run()` and verification in this file, and price them in verdicts."""
    journal = Journal(path)
    with _lock:
        if _active:
            journal._unwritten, _active._unwritten = _active._unwritten, []
        journal._replaced = _active
        _activate(journal)
        journal._flush()
    return journal


def journal_for(given: Journal | str | os.PathLike[str] | None) -> Journal | None:
    """The journal that was given, or else the one being kept."""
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
        inputs, curve = result.inputs, result.portfolio.equity_curve
        first, last = (curve[at].timestamp.value for at in (0, -1))
        params = documents.plain(dict(inputs.params))
        trial = Trial(key_of_run(result, params), inputs.name, params, first, last)
        journal.record(inputs.data, [trial])


def key_of_run(result: Result, params: Mapping[str, Any]) -> str:
    try:
        return documents.trial_key(result.inputs.strategy.restore())
    except Exception:
        # Without the code, two runs are the same trial only if they placed the same orders.
        return sha256_of([result.inputs.name, params, result.orders.to_csv(lineterminator="\n")])


def _write(db: sqlite3.Connection, data: MarketData, trials: list[Trial]) -> None:
    if not trials:
        return
    dataset = _dataset_id(db, data)
    db.executemany(
        "INSERT INTO trials (dataset, key, name, params, first, last, tuning) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [
            (
                *(dataset, trial.key, _storable(trial.name), json.dumps(dict(trial.params))),
                *(int(trial.first), int(trial.last), bool(trial.tuning)),
            )
            for trial in trials
        ],
    )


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
        (digest, _storable(label), zone, *Sketch.of(data, KEPT_SYMBOLS).pack()),
    ).lastrowid


def _read_dataset(db: sqlite3.Connection, dataset: int) -> tuple[str, Sketch]:
    digest, *packed = db.execute(
        "SELECT digest, symbols, bars, times, marks FROM datasets WHERE id = ?", (dataset,)
    ).fetchone()
    return digest, Sketch.unpack(*packed)


def _storable(text: str) -> str:
    """A name taken from a file's may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def _resolved(path: object) -> Path:
    """Absolute, so that a later change of folder does not start another journal."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if text in ("", ":memory:") or "\0" in text:
        raise UsageTypeError(f'A journal is the path of a file, such as "trials.db", not {path!r}.')
    return Path(text).expanduser().resolve()
