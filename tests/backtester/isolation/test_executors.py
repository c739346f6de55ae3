"""Where a task runs, and what happens to its worker, never changes a result."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import psutil
import pytest

from backtester import UsageError
from backtester.data.synthetic import planted_trend
from backtester.isolation import executors, sweep_worker
from backtester.isolation.executors import parallel_map
from backtester.isolation.sweep_worker import TaskError
from backtester.isolation.worker import WorkerError
from helpers import COSTS
from verify import verify_grid

NOTEBOOK = """
import os, signal, threading, time, uuid
from pathlib import Path

class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)

class Work:
    def __init__(self, folder):
        self.folder, self.is_busy = Path(folder), False

    def __setstate__(self, state):
        vars(self).update(state)
        self.note("loaded")

    def note(self, what):
        (self.folder / f"{what}.{os.getpid()}.{uuid.uuid4().hex}").touch()

    def close(self):
        self.note("closed")

    def __call__(self, task):
        assert not self.is_busy
        self.is_busy = True
        time.sleep(0.005)
        self.is_busy = False
        self.note("ran")
        if task == "fatal":
            os._exit(1)
        if task == "endless":
            threading.Event().wait()
        if task == "unlucky" and not list(self.folder.glob("killed.*")):
            self.note("killed")
            os.kill(os.getpid(), signal.SIGKILL)
        while task == "patient" and len(list(self.folder.glob("ran.*"))) < 11:
            time.sleep(0.01)
        if task == "picky":
            raise Picky("no", "good")
        return uuid.uuid4().hex if task == "draw" else task * 2
"""


def in_notebook(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


@pytest.fixture
def work(tmp_path):
    return in_notebook(NOTEBOOK)["Work"](tmp_path)


def noted(work, what):
    """The process of each such event."""
    return sorted(int(file.name.split(".")[1]) for file in work.folder.glob(f"{what}.*"))


def test_a_serial_pool_calls_the_work_itself_and_only_when_asked(work):
    with parallel_map(work) as run:
        results = run([1, 2, 3])
        assert (next(results), len(noted(work, "ran"))) == (2, 1)
        assert list(run([5])) == [10]
    assert (noted(work, "loaded"), noted(work, "closed")) == ([], [os.getpid()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": 0}, "jobs"),
        ({"jobs": 1.5}, "jobs"),
        ({"executor": "dask"}, "not a str"),
        ({"executor": ThreadPoolExecutor}, "concurrent.futures executor"),
        ({"executor": Executor(), "jobs": 2}, "not both"),
    ],
)
def test_a_bad_choice_of_workers_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        searched(**options)


def test_work_that_cannot_travel_and_an_executor_that_is_shut_are_explained():
    lock = threading.Lock()
    with (
        pytest.raises(UsageError, match=r"cannot be sent.*lock"),
        parallel_map(lambda task: lock, jobs=2),
    ):
        pass
    with ThreadPoolExecutor(1) as threads:
        pass
    with (
        parallel_map(abs, executor=threads) as run,
        pytest.raises(UsageError, match="takes no tasks"),
    ):
        list(run([1]))


def test_threads_share_one_copy_and_take_turns(work):
    with ThreadPoolExecutor(4) as threads:
        with parallel_map(work, executor=threads) as run:
            assert list(run(range(20))) == list(range(0, 40, 2))
            assert list(run([])) == []
        assert noted(work, "loaded") == noted(work, "closed") == [os.getpid()]
        assert threads.submit(abs, -1).result() == 1


def test_an_error_is_raised_in_its_turn_even_if_it_does_not_pickle(work):
    with ThreadPoolExecutor(2) as threads, parallel_map(work, executor=threads) as run:
        results = run([1, None, 3])
        assert next(results) == 2
        with pytest.raises(TypeError, match="NoneType"):
            next(results)
        with pytest.raises(TaskError, match="Picky: nogood") as caught:
            list(run(["picky"]))
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
        assert list(run([4])) == [8]


def test_an_interrupt_leaves_no_task_queued_and_no_file(work, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with ThreadPoolExecutor(2) as threads:
        with contextlib.suppress(KeyboardInterrupt), parallel_map(work, executor=threads) as run:
            results = run(range(1000))
            next(results)
            raise KeyboardInterrupt
        ran = noted(work, "ran")
    assert noted(work, "ran") == ran
    assert len(ran) < 20
    assert list(scratch.iterdir()) == []


def test_a_worker_on_another_disk_is_sent_the_work_once(work):
    class Remote(Executor):
        _max_workers, parcels = 1, 0

        def submit(self, function, *args):
            self.parcels += any(isinstance(arg, bytes) for arg in args)
            future = Future()
            elsewhere = [f"{a}.absent" if isinstance(a, str) and os.sep in a else a for a in args]
            future.set_result(function(*elsewhere))
            return future

    remote = Remote()
    with parallel_map(work, executor=remote) as run:
        assert list(run(range(30))) == list(range(0, 60, 2))
    assert remote.parcels <= 2  # one for each task that was in flight at the start
    assert len(noted(work, "loaded")) == 1


class Counting(ThreadPoolExecutor):
    batches = 0

    def submit(self, function, *args):
        self.batches += function is sweep_worker.call
        return super().submit(function, *args)


def test_quick_tasks_travel_in_a_few_batches_and_keep_their_order(monkeypatch):
    monkeypatch.setattr(executors, "BATCH_SECONDS", 1e6)
    with Counting(2) as threads, parallel_map(abs, executor=threads) as run:
        assert list(run(range(0, -1000, -1))) == list(range(1000))
    assert threads.batches == 4 + 4  # one task each to be timed, and then a quarter each


def test_a_batch_that_runs_out_of_time_gives_its_other_tasks_back(work, monkeypatch):
    monkeypatch.setattr(executors, "BATCH_SECONDS", 1e6)
    monkeypatch.setattr(sweep_worker, "LONGEST_BATCH", 0)
    with Counting(2) as threads, parallel_map(work, executor=threads) as run:
        assert list(run(range(30))) == list(range(0, 60, 2))
    assert threads.batches == len(noted(work, "ran")) == 30


def test_processes_load_the_work_once_and_none_outlives_an_abandoned_sweep(work):
    with parallel_map(work, jobs=2) as run:
        assert list(run(range(20))) == list(range(0, 40, 2))
        results = run([1, "endless", "endless", 4])
        assert next(results) == 2
    loaded = noted(work, "loaded")
    assert len(set(loaded)) == len(loaded) <= 2
    assert os.getpid() not in loaded
    assert not any(map(psutil.pid_exists, loaded))


KILLED_KERNEL = """
import os, signal
from backtester.isolation.executors import parallel_map

with parallel_map(abs, jobs=2) as run:
    print(*run([-1, -2]), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_kernel_leaves_no_worker_and_no_copy_of_the_bars(tmp_path):
    # The output ends only when every process that inherited it has.
    done = subprocess.run(
        [sys.executable, "-c", KILLED_KERNEL],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        timeout=60,
    )
    assert (done.stdout, list(tmp_path.iterdir())) == (b"1 2\n", [])


def test_only_the_task_that_always_kills_its_worker_is_lost(work):
    with parallel_map(work, jobs=2) as run:
        first, lost, *rest = run([1, "fatal", 3, 4, 5, 6])
    assert (first, rest) == (2, [6, 8, 10, 12])
    assert isinstance(lost, WorkerError)
    assert len(noted(work, "ran")) == 5 + 3  # the fatal one with others, then twice alone


def test_the_other_tasks_of_its_batch_are_not_lost_with_it(work, monkeypatch):
    monkeypatch.setattr(executors, "BATCH_SECONDS", 1e6)
    with parallel_map(work, jobs=2) as run:
        results = list(run([*range(6), "fatal", *range(6, 19)]))
    assert isinstance(results.pop(6), WorkerError)
    assert results == list(range(0, 38, 2))
    assert len(noted(work, "ran")) == 19 + 3 + 2  # two were before it in its batch, and ran again


def test_a_worker_that_is_killed_once_changes_no_result(work):
    with parallel_map(work, jobs=2) as run:
        assert list(run([1, "unlucky", 3])) == [2, "unluckyunlucky", 6]
    assert len(noted(work, "killed")) == 1


def test_a_slow_task_does_not_hold_up_those_after_it(work):
    with parallel_map(work, jobs=2) as run:
        assert list(run(["patient", *range(10)]))[1:] == list(range(0, 20, 2))


def test_the_standard_pool_drops_the_work_and_its_breaking_changes_no_result(work):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        with parallel_map(work, executor=processes) as run:
            assert list(run([1, 2, 3])) == [2, 4, 6]
        worker = processes.submit(os.getpid).result()
        assert noted(work, "loaded") == noted(work, "closed") == [worker]
        with parallel_map(work, executor=processes) as run:
            assert list(run([1, "unlucky", 3])) == [2, "unluckyunlucky", 6]
        assert noted(work, "killed") == [worker]
        (successor,) = set(noted(work, "ran")) - {worker}
        assert successor != os.getpid()
        assert not psutil.pid_exists(successor)


@contextlib.contextmanager
def dask_client(**options):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            host="127.0.0.1", protocol="tcp", dashboard_address=None, **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.enable_socket
@pytest.mark.heavy
def test_dask_runs_equal_tasks_apart_and_in_turn_and_drops_the_work(work):
    with dask_client(n_workers=1, threads_per_worker=3, processes=False) as client:
        for uses, executor in enumerate([client, client.get_executor()], 1):
            with parallel_map(work, executor=executor) as run:
                assert len(set(run(["draw"] * 6))) == 6
            assert len(noted(work, "loaded")) == len(noted(work, "closed")) == uses
        assert client.submit(abs, -1).result() == 1


@pytest.mark.enable_socket
def test_a_cluster_that_loses_its_last_worker_does_not_hang_the_sweep(work, monkeypatch):
    monkeypatch.setattr(executors, "DESERTED_SECONDS", 0)
    with (
        dask_client(n_workers=1, processes=False) as client,
        parallel_map(work, executor=client) as run,
    ):
        assert list(run([1])) == [2]
        client.cluster.scale(0)
        client.cluster.sync(client.cluster._correct_state)
        assert list(run([2, 3])) == [4, 6]
    assert len(set(noted(work, "ran"))) == 2


CELL = """
import os, signal
from backtester import TargetEvent

class Trend:
    def __init__(self, window):
        self.window = window

    def on_market_event(self, event, data):
        if self.window == 0:
            os._exit(1)
        if data.count("ASSET") > self.window:
            closes = data.array("ASSET", self.window)
            return [TargetEvent(event.timestamp, {"ASSET": float(closes[-1] > closes.mean())})]
"""


def searched(windows=range(2, 14), **options):
    trend, bars = in_notebook(CELL)["Trend"], planted_trend(120, seed=3)
    return verify_grid(trend, bars, {"window": windows}, max_calls=10, **COSTS, **options)


@pytest.fixture(scope="module")
def serial():
    report = searched()
    assert report.check("trial_count").evidence["crashed"] == 0
    return report.certificate.id


def test_processes_give_the_certificate_of_a_serial_run(serial):
    assert searched(jobs=2).certificate.id == serial


def test_threads_give_the_certificate_of_a_serial_run(serial):
    with ThreadPoolExecutor(2) as threads:
        assert searched(executor=threads).certificate.id == serial


def test_a_variant_that_kills_its_worker_is_a_crashed_trial():
    errors = searched([2, 0, 3], jobs=2).search["error"]
    assert errors.notna().tolist() == [False, True, False]
    assert "ended the process" in errors[1]


@pytest.mark.enable_socket
@pytest.mark.heavy
def test_a_dask_cluster_that_loses_a_worker_gives_the_certificate_of_a_serial_run(serial):
    from distributed import SchedulerPlugin

    class Killer(SchedulerPlugin):
        """Kills the worker that finishes the third variant, with more of them in its queue."""

        name, finished = "killer", 0

        def transition(self, key, start, finish, *args, worker=None, **details):
            if str(key).startswith("call") and finish == "memory":
                self.finished += 1
                if self.finished == 3:
                    os.kill(processes[worker], signal.SIGKILL)

    with dask_client(n_workers=2, threads_per_worker=2) as client:
        processes = client.run(os.getpid)
        client.cluster.scheduler.add_plugin(Killer())
        assert searched(executor=client).certificate.id == serial
        assert sum(map(psutil.pid_exists, processes.values())) == 1
