"""A queue of tasks for worker processes. Probes and parameter sweeps both run on it."""

import queue
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any

from backtester.isolation.snapshot import Snapshot
from backtester.isolation.worker import Worker, WorkerError, WorkerLimits

# Tasks for each worker. Few are in flight, so that an interrupt has little to withdraw, and the
# results that wait for a slow task before them cannot fill the memory.
MOST_IN_FLIGHT, MOST_STARTED = 2, 16


class Pool:
    """Worker processes that each get `handler` once, and then call it on one task at a time.

    Args:
        handler: The function to call on each task.
        jobs: The number of workers. Each starts when it is first needed.
        limits: The timeout, memory limit and sandbox of each worker.
        trusted: The classes that a reply may hold, beside plain data.
    """

    def __init__(
        self,
        handler: Snapshot[Callable[[Any], Any]],
        jobs: int,
        limits: WorkerLimits,
        trusted: Collection[type],
    ) -> None:
        self.size = jobs
        self._workers = [Worker(handler, limits, trusted) for _ in range(jobs)]
        # Last in, first out, so that calls made one after another go to the same process.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        # Its threads last as long as the pool, as a sandbox dies with the thread that started it.
        self._dispatcher = ThreadPoolExecutor(jobs, "probation-pool")
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()

    def call(self, task: object) -> Any:
        """Run one task. Return its reply, or a WorkerError if the worker hung or died."""
        worker = self._idle.get()
        try:
            return worker.call(task)
        except WorkerError as error:
            return error
        finally:
            self._idle.put(worker)

    def map(self, tasks: Iterable[object]) -> Iterator[Any]:
        """Run tasks side by side. Yield what `call` would return for each, in the same order."""
        waiting = iter(tasks)
        started: deque[Future[Any]] = deque()
        try:
            while True:
                running = [future for future in started if not future.done()]
                room = min(
                    MOST_IN_FLIGHT * self.size - len(running),
                    MOST_STARTED * self.size - len(started),
                )
                new = list(map(self.submit, islice(waiting, max(room, 0))))
                started += new
                running += new
                if not started:
                    return
                if started[0] in running:
                    wait(running, 1, FIRST_COMPLETED)
                else:
                    yield started.popleft().result()
        finally:
            for future in started:
                future.cancel()

    def submit(self, task: object) -> Future[Any]:
        """Queue a task, and return the future of what `call` would return."""
        future = self._dispatcher.submit(self.call, task)
        self._futures.add(future)
        return future

    def close(self) -> None:
        """End the workers, with any task that is still running."""
        self._dispatcher.shutdown(wait=False, cancel_futures=True)
        while True:
            running = [future for future in self._futures if not future.done()]
            for worker in self._workers:
                worker.close()
            if not running:
                return
            wait(running, 0.1)  # and look again, in case a thread was just starting its worker
