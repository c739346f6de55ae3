"""Run a sweep where `jobs=` and `executor=` say: here, in a Pool, or on the caller's executor."""

import contextlib
import math
import os
import pickle
import secrets
import sys
import tempfile
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from backtester.core.errors import UsageError, UsageTypeError
from backtester.isolation import sweep_worker as remote
from backtester.isolation.lock import process_lock
from backtester.isolation.pool import MOST_IN_FLIGHT, Pool
from backtester.isolation.snapshot import Snapshot
from backtester.isolation.worker import WorkerError, WorkerLimits

T = TypeVar("T")
R = TypeVar("R")

BATCH_SECONDS = 1.0  # long enough that sending a batch costs little beside running it
RETIRE_ROUNDS = 5
DESERTED_SECONDS = 30  # how long a Dask cluster may be without workers


@contextlib.contextmanager
def parallel_map(
    work: Callable[[T], R], jobs: int = 1, executor: object = None
) -> Iterator[Callable[[Iterable[T]], Iterator[R | WorkerError]]]:
    """Give a function that maps `work` over tasks, and clean up the workers afterwards.

    Results come in the order of the tasks. An error that `work` raises is raised in its turn. A
    task that kills its worker every time gives a WorkerError in place of its result.

    Args:
        work: It is sent to each worker once. If it has a `close()`, that is called in each process
            that outlives the block.
        jobs: The number of processes to start. With 1, the tasks run in this one.
        executor: A `concurrent.futures` executor or a Dask client, in place of `jobs`.

    Raises:
        UsageError: The executor cannot be used, or `work` cannot be sent to a worker.
    """
    if executor is None and jobs == 1:
        try:
            yield partial(map, work)
        finally:
            remote.close(work)
        return
    with contextlib.closing(_pool_for(work, jobs, executor)) as pool:
        yield pool.map


def _pool_for(work: Callable[[Any], Any], jobs: int, executor: object) -> "SweepPool":
    distributed = sys.modules.get("distributed")
    if distributed and isinstance(executor, distributed.Client):
        executor = executor.get_executor(pure=False)
    if not isinstance(executor, Executor | None):
        raise UsageTypeError(
            "executor must be a concurrent.futures executor or a Dask Client, not a "
            f"{type(executor).__name__}. For processes on this machine, pass jobs= instead."
        )
    if executor is not None and jobs != 1:
        raise UsageError("Pass jobs= or executor=, not both: an executor has its own workers.")
    handler: Snapshot[Any] = Snapshot.take(remote.TaskHandler(work), max_bytes=math.inf)
    if handler.problem:
        raise UsageError(
            f"The strategy cannot be sent to other workers ({handler.problem}). "
            "Open files, locks and connections inside it, or leave out jobs= and executor=."
        )
    if executor is None:
        return SweepPool(handler, jobs)
    dask = sys.modules.get("distributed.cfexecutor")
    is_dask = dask and isinstance(executor, dask.ClientExecutor)
    return (DaskPool if is_dask else ExecutorPool)(handler, executor)


@dataclass(eq=False)
class Job:
    """A batch that has been sent to a worker, with the future of its latest attempt."""

    positions: list[int]  # of its tasks, among all that are being mapped
    batch: remote.Batch
    future: Future[Any]


class SweepPool(Pool):
    """Runs tasks in batches, on workers without limits.

    Under a timeout or a sandbox, the work starts a worker of its own.
    """

    retries = 2  # how often a task is run again, alone, after its worker died

    def __init__(self, handler: Snapshot[Any], jobs: int) -> None:
        limits = WorkerLimits(limits_memory=False)
        super().__init__(handler, jobs, limits, [remote.BatchReply])
        self._batch_size = 1  # until a reply shows how long tasks take

    def map(self, tasks: Iterable[object]) -> Iterator[Any]:
        listed = list(tasks)
        waiting = list(range(len(listed)))
        running: list[Job] = []
        outcomes: dict[int, Any] = {}
        try:
            for turn in range(len(listed)):
                while turn not in outcomes:
                    in_flight = MOST_IN_FLIGHT * self.size
                    # A short sweep is still shared among all the workers.
                    size = min(self._batch_size, math.ceil(len(listed) / in_flight))
                    while waiting and len(running) < in_flight:
                        running.append(self._start(listed, waiting[:size]))
                        del waiting[:size]
                    self.wait_for_any(running)
                    for job in list(filter(self.is_done, running)):
                        running.remove(job)
                        done = self._outcomes(job, listed, running)
                        outcomes.update(zip(job.positions, done, strict=False))
                        if left := job.positions[len(done) :]:
                            waiting = sorted(left + waiting)
                if isinstance(outcome := outcomes.pop(turn), remote.Raised):
                    raise pickle.loads(outcome.pickled)
                yield outcome
        finally:
            for job in running:
                job.future.cancel()

    def _start(self, tasks: list[object], positions: list[int]) -> Job:
        batch = remote.Batch([tasks[at] for at in positions])
        return Job(positions, batch, self.submit(batch))

    def _outcomes(self, job: Job, tasks: list[object], others: list[Job]) -> list[Any]:
        """If the worker died, run each task alone, to find out whether one of them killed it."""
        if isinstance(reply := self.reply_to(job), WorkerError):
            self._finish(others)
            return [self._alone(tasks, at) for at in job.positions]
        outcomes: list[Any] = pickle.loads(reply.outcomes)
        self._batch_size = math.ceil(BATCH_SECONDS * len(outcomes) / max(reply.seconds, 1e-6))
        return outcomes

    def _alone(self, tasks: list[object], position: int) -> Any:
        for _ in range(self.retries):
            job = self._start(tasks, [position])
            self._finish([job])
            if not isinstance(reply := self.reply_to(job), WorkerError):
                return pickle.loads(reply.outcomes)[0]
        return reply

    def _finish(self, jobs: list[Job]) -> None:
        while running := [job for job in jobs if not self.is_done(job)]:
            self.wait_for_any(running)

    # A pool on someone else's workers overrides `submit`, and these three steps of `map`.

    def is_done(self, job: Job) -> bool:
        return job.future.done()

    def wait_for_any(self, jobs: list[Job]) -> None:
        """Return when one of them is done, or after a second."""
        wait([job.future for job in jobs], 1, FIRST_COMPLETED)

    def reply_to(self, job: Job) -> remote.BatchReply | WorkerError:
        reply: remote.BatchReply | WorkerError = job.future.result()
        return reply


class ExecutorPool(SweepPool):
    """Runs tasks on the caller's executor. If that breaks, our own workers finish them.

    An executor cannot broadcast, so its workers read the handler from a temporary file.
    """

    def __init__(self, handler: Snapshot[Any], executor: Any) -> None:
        cores = os.cpu_count() or 1
        size = getattr(executor, "_max_workers", None) or cores
        super().__init__(handler, min(size, cores))
        self.size, self.executor, self.payload = size, executor, handler.payload or b""
        self.token = secrets.token_hex(16)  # names the handler in the workers
        self.is_broken = False
        self.deaths: tuple[type[Exception], ...] = (BrokenExecutor, CancelledError)
        self._holders: set[str] = set()  # the workers that have the handler
        self._submitted: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._folder = tempfile.TemporaryDirectory(prefix="probation-", ignore_cleanup_errors=True)

    def submit(self, task: object, with_payload: bool = False) -> Future[Any]:
        if self.is_broken:
            return super().submit(task)
        try:
            handler = self.payload if with_payload else self.shared_handler()
            nonce = secrets.token_hex(8)  # or Dask would run equal calls only once
            future: Future[Any] = self.executor.submit(
                remote.call, self.token, handler, task, nonce
            )
        except BrokenExecutor:
            self.is_broken = True
            return super().submit(task)
        except Exception as error:
            raise UsageError(
                f"The executor takes no tasks ({error}). Pass one that is running, or use jobs=."
            ) from error
        self._submitted.add(future)
        return future

    def is_done(self, job: Job) -> bool:
        """A worker that cannot see our file replies None, and is then sent the handler itself."""
        if not (future := job.future).done():
            return False
        if future.cancelled() or future.exception() or future.result():
            return True
        job.future = self.submit(job.batch, with_payload=True)
        return False

    def wait_for_any(self, jobs: list[Job]) -> None:
        with process_lock.released():  # the executor's workers may be threads of this process
            super().wait_for_any(jobs)

    def reply_to(self, job: Job) -> remote.BatchReply | WorkerError:
        try:
            reply = super().reply_to(job)
        except self.deaths as error:
            self.is_broken |= isinstance(error, BrokenExecutor)
            return WorkerError(str(error))
        if isinstance(reply, remote.BatchReply):
            self._holders.add(reply.worker)
        return reply

    def close(self) -> None:
        """Leave the executor running, but have its workers drop the bars and the code."""
        self.withdraw_tasks()
        super().close()
        self._folder.cleanup()
        remote.retire(self.token)
        with process_lock:  # wait for a task in this process, which has sys.stdout replaced
            self._holders.discard(remote.whoami())
        with process_lock.released(), contextlib.suppress(Exception):  # it may be broken or shut
            self.retire_handler()

    def withdraw_tasks(self) -> None:
        for future in list(self._submitted):
            future.cancel()

    def shared_handler(self) -> Any:
        """Return what a task carries in place of the handler."""
        if not (file := Path(self._folder.name, self.token)).exists():
            file.write_bytes(self.payload)
        return str(file)

    def retire_handler(self) -> None:
        """A task cannot be addressed to one worker, so ask until all that have it have answered."""
        for attempt in range(RETIRE_ROUNDS):
            request = remote.retire, self.token, 0.02 * 2**attempt
            answered, busy = wait([self.executor.submit(*request) for _ in range(self.size)], 2)
            self._holders -= {future.result() for future in answered}
            if busy or not self._holders:
                return


class DaskPool(ExecutorPool):
    """Shares the handler as a task's result, which the scheduler can supply to any new worker."""

    def __init__(self, handler: Snapshot[Any], executor: Any) -> None:
        from distributed import KilledWorker

        super().__init__(handler, executor)
        self.deaths = (KilledWorker, CancelledError)
        self.retries = 1  # Dask reports a death only after several tries of its own
        self._client = executor._client
        self._shared: Any = None
        self._last_had_workers = math.inf
        if self._client.status == "running":
            self._count_workers()

    def wait_for_any(self, jobs: list[Job]) -> None:
        super().wait_for_any(jobs)
        if not self.is_broken and not any(job.future.done() for job in jobs):
            self._count_workers()

    def shared_handler(self) -> Any:
        if self._shared is None or self._shared.status in ("error", "cancelled"):
            with warnings.catch_warnings():
                # Dask advises scattering, but scattered data dies with its worker.
                warnings.filterwarnings("ignore", "Sending large graph")
                self._shared = self._client.submit(bytes, self.payload, pure=False)
        return self._shared

    def retire_handler(self) -> None:
        if self._shared is not None:
            self._shared.cancel()  # and with it every task that needs it
            self._client.run(remote.retire, self.token, on_error="ignore")

    def _count_workers(self) -> None:
        """A cluster that has lost its last worker for good would keep the tasks for ever."""
        if workers := len(self._client.nthreads()):
            self.size, self._last_had_workers = workers, time.monotonic()
        elif time.monotonic() - self._last_had_workers > DESERTED_SECONDS:
            self.is_broken = True
            self.withdraw_tasks()
