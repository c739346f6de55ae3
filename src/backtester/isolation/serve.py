"""What runs in a worker process: it answers each request until the parent ends."""

import contextlib
import importlib
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import IO, Any, NoReturn

from backtester.isolation import wire
from backtester.isolation.memory import keep_freed_memory, limit_memory

# macOS can fork, but its system libraries do not survive it.
CAN_FORK = sys.platform == "linux" and hasattr(os, "fork")


class Dialogue(ABC):
    """A handler that talks with the parent while it works on a request."""

    @abstractmethod
    def talk(self, exchange: Callable[[object], Any], request: object) -> object:
        """Return the last reply. `exchange` sends an earlier one, and returns the next request."""


def serve() -> None:
    try:
        _serve()
    except BrokenPipeError:  # which only means that the parent has gone
        _leave(os.getpid())  # now, or closing the broken pipe would print a traceback
    _leave(os.getpid())


def _serve() -> None:
    # Move the pipes off stdin and stdout, so that the user's input() and print() miss them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", wire.BUFFER)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _leave_with_parent(os.getpid())
    try:
        frozen, limits = pickle.loads(wire.receive(requests) or b"")
        handler = frozen.restore()
    except Exception as error:
        wire.send(replies, wire.encode(str(error)))
        return
    for library in limits.preload:
        with contextlib.suppress(Exception):
            importlib.import_module(library)
    keep_freed_memory()
    if limits.limits_memory:
        limit_memory(limits.max_memory_mb)
    wire.send(replies, wire.encode(None))
    if isinstance(handler, Dialogue):
        handler = partial(handler.talk, partial(_exchange, requests, replies))
    answer = _answer_in_child if limits.process_per_call and CAN_FORK else _answer
    while (request := wire.receive(requests)) is not None:
        answer(handler, request, replies)


def _exchange(requests: IO[bytes], replies: IO[bytes], reply: object) -> Any:
    wire.send(replies, wire.encode(reply))
    if (request := wire.receive(requests)) is None:
        _leave(os.getpid())
    return pickle.loads(request)


def _answer(handler: Callable[[Any], Any], request: bytes, replies: IO[bytes]) -> None:
    reply = wire.encode(handler(pickle.loads(request)))
    sys.stdout.flush()
    wire.send(replies, reply)


def _answer_in_child(handler: Callable[[Any], Any], request: bytes, replies: IO[bytes]) -> None:
    with warnings.catch_warnings(action="ignore"):  # Python warns of forking beside a thread
        child = os.fork()
    if not child:
        code = 1
        try:
            _leave_with_parent(os.getppid())
            # A child inherits numpy's global generator, which would make unseeded code repeat.
            importlib.import_module("numpy.random").seed()
            _answer(handler, request, replies)
            code = 0
        finally:
            os._exit(code)
    if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        os._exit(code if code > 0 else 128 - code)


def _leave_with_parent(worker: int) -> None:
    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(1)
        _leave(worker)

    threading.Thread(target=watch, args=(os.getppid(),), daemon=True).start()


def _leave(worker: int) -> NoReturn:
    """End the worker and all that the user's code started, which a killed parent cannot do."""
    if hasattr(os, "killpg") and os.getpgrp() == worker:  # never a group that it only joined
        os.killpg(worker, signal.SIGKILL)
    os._exit(1)
