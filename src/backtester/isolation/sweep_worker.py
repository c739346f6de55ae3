"""The worker's side of a sweep: run a batch of tasks, and keep the handler between batches."""

import contextlib
import os
import pickle
import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from backtester.core.errors import ProbationError
from backtester.isolation.lock import process_lock
from backtester.isolation.memory import reserved_memory
from backtester.isolation.snapshot import Snapshot

LONGEST_BATCH = 2.0  # seconds, after which a worker starts no more of a batch's tasks


class TaskError(ProbationError):
    """Stands in for an error that could not be sent back from a worker."""


@dataclass(frozen=True)
class Raised:
    """The error that a task raised, in place of its result."""

    pickled: bytes


class Batch:
    """Tasks that travel together. They are pickled here, or Dask would look through each one."""

    def __init__(self, tasks: list[Any]) -> None:
        self.pickled = pickle.dumps(tasks)


@dataclass(frozen=True)
class BatchReply:
    """The outcomes of a batch's first tasks, which are all of them unless time ran out."""

    worker: str
    outcomes: bytes  # a pickled list, since a reply that fails to unpickle would break an executor
    seconds: float


@dataclass(frozen=True)
class TaskHandler:
    """Calls `work` on each task of a batch, and replies with the results and errors."""

    work: Callable[[Any], Any]

    def __call__(self, batch: Batch) -> BatchReply:
        started, outcomes = time.perf_counter(), []
        for task in pickle.loads(batch.pickled):
            try:
                outcomes.append(self.work(task))
            except BaseException as error:
                outcomes.append(Raised(_pickled(error)))
            if (seconds := time.perf_counter() - started) > LONGEST_BATCH:
                break
        return BatchReply(whoami(), cloudpickle.dumps(outcomes), seconds)


# Each is by the token of a sweep. A sweep removes its file when it ends.
_handlers: dict[str, TaskHandler] = {}
_files: dict[str, Path] = {}
_retired: set[str] = set()


def call(token: str, handler: bytes | str, batch: Batch, _nonce: str) -> BatchReply | None:
    """Run a batch on the caller's executor. `handler` is a snapshot's bytes, or a file of them.

    Return None if this worker cannot see that file, or the sweep has ended.
    """
    try:
        with process_lock:
            _drop_retired()
            if token in _retired or not (token in _handlers or _load(token, handler)):
                return None
            with reserved_memory():
                return _handlers[token](batch)
    finally:
        _drop_retired()


def retire(token: str, linger: float = 0) -> str:
    """Drop a sweep's handler. Then wait `linger` seconds, so another worker takes the next call."""
    _retired.add(token)
    _drop_retired()
    time.sleep(linger)
    return whoami()


def close(work: object) -> None:
    if callable(method := getattr(work, "close", None)):
        method()


def whoami() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def _load(token: str, handler: bytes | str) -> bool:
    try:
        payload = Path(handler).read_bytes() if isinstance(handler, str) else handler
    except OSError:
        return False
    _handlers[token] = Snapshot(payload).restore()
    if isinstance(handler, str):
        _files[token] = Path(handler)
    return True


def _drop_retired() -> None:
    """Waiting for the lock would stall Dask's heartbeat, so a running task does this afterwards."""
    if process_lock.acquire(blocking=False):
        try:
            ended = {token for token, file in _files.items() if not file.exists()}
            for token in (_retired | ended).intersection(_handlers):
                _files.pop(token, None)
                with contextlib.suppress(Exception):  # the sweep has its results already
                    close(_handlers.pop(token).work)
        finally:
            process_lock.release()


def _pickled(error: BaseException) -> bytes:
    note = "In a worker:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        error.add_note(note)
        payload: bytes = cloudpickle.dumps(error)
        pickle.loads(payload)
    except Exception:
        return pickle.dumps(TaskError(note))
    return payload
