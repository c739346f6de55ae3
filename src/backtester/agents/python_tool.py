"""Run an agent's own Python in a process that holds nothing but the data that it may see."""

import contextlib
import math
import os
import sys
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from backtester.agents import python_guest
from backtester.agents.fence import Fence
from backtester.errors import UsageError, UsageTypeError
from backtester.isolation.sandbox import sandbox_command
from backtester.isolation.snapshot import Snapshot
from backtester.isolation.worker import Terms, Worker, WorkerError

MAX_MEMORY_MB = 2048
GRACE_SECONDS = 2  # for the code to be stopped from within, which spares a new start
ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "TZ": "UTC",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # its own reserves much of the memory limit
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")},
}
# A process can read the environment that it was started with, whatever it has cleared since.
AFRESH = "import os, sys; os.chdir('/'); os.execve(sys.argv[1], sys.argv[1:], {!r})"


class PythonTool:
    def __init__(self, seconds: float = 10) -> None:
        if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
            raise UsageError(f"seconds must be a positive number, not {seconds!r}.")
        self.seconds = seconds
        self.sandboxed: bool | None = None  # known after the first call
        self._worker: Worker | None = None
        self._lock = threading.Lock()
        # A sandbox dies with the thread that started it, and a turn's thread may be short-lived.
        self._thread = ThreadPoolExecutor(1, "probation-python")
        self._thread.submit(int)  # so that it starts now, outside any watch on the agent

    def __reduce__(self) -> tuple[Any, ...]:
        return PythonTool, (self.seconds,)

    def run(self, code: str, variables: Mapping[str, object]) -> dict[str, Any]:
        """{"output": what it printed and its last expression, "error": one line or None}"""
        if not isinstance(code, str):
            raise UsageTypeError(f"code must be text, not a {type(code).__name__}.")
        with self._lock, Fence.lifted():
            return self._thread.submit(self._run, code, dict(variables)).result()

    def close(self) -> None:
        """Ends the process. A later call starts another."""
        with self._lock:
            if self._worker:
                self._worker.close()

    def _run(self, code: str, variables: dict[str, object]) -> dict[str, Any]:
        with Fence.lifted():
            self._worker = self._worker or self._new_worker()
            try:
                reply = self._worker.call((code, variables, self.seconds))
            except WorkerError as error:
                is_late = "still running" in str(error)
                reply = "", python_guest.too_long(self.seconds) if is_late else f"Stopped: {error}."
        match reply:
            case (str() as output, str() | None as problem):
                return {"output": output, "error": problem}
        self._worker.close()
        return {"output": "", "error": "Stopped: its process sent something other than a result."}

    def _new_worker(self) -> Worker:
        wrapper: list[str] = []
        with contextlib.suppress(UsageError):  # no bubblewrap, or none that works here
            wrapper = sandbox_command(())
            wrapper += [word for pair in ENVIRONMENT.items() for word in ("--setenv", *pair)]
        self.sandboxed = bool(wrapper)
        if os.name == "posix":
            loader = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
            wrapper = [sys.executable, "-ISc", AFRESH.format(ENVIRONMENT | loader), *wrapper]
        terms = Terms(self.seconds + GRACE_SECONDS, MAX_MEMORY_MB, wrapper, process_per_call=True)
        worker = Worker(Snapshot.take(python_guest.Guest()), terms, trusted=())
        weakref.finalize(self, worker.close)
        return worker
