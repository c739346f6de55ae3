"""Call the user's code on a table: in this process, or in timed, sandboxed or parallel workers."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Self

import pandas as pd

from backtester import CostModelError, UsageError
from backtester.data.bar_table import BarTable
from backtester.isolation.memory import keep_freed_memory
from backtester.isolation.pool import Pool
from backtester.isolation.sandbox import sandbox_command
from backtester.isolation.snapshot import Snapshot
from backtester.isolation.watch.recording import Access
from backtester.isolation.worker import WorkerError, WorkerLimits
from backtester.strategies.prepare import HeaderError
from verify.subjects.calls import PLAIN_TYPES, Call, Handler, Reply
from verify.subjects.crash import Crash
from verify.subjects.loading import LoadError
from verify.subjects.options import ProbeSettings
from verify.subjects.output import Output
from verify.subjects.subject import Description, Subject
from verify.tables.edits import WHOLE, Probe, Truncation

# These are faults of the set-up, so they are raised rather than held against the code.
SET_UP_FAULTS = {kind.__name__: kind for kind in (HeaderError, CostModelError, LoadError)}
SANDBOX_HINT = (
    ". The sandbox has only installed packages, and modules beside the file or its package."
)
NO_ATTRIBUTE = re.compile(r"'(DataFrame|Series)' object has no attribute '(\w+)'")


class Runner:
    """Calls one subject on one table and on edits of it. Use it in a `with` block.

    An error, a hang or a death in the user's code comes back as `Reply.crash`. A fault in the
    set-up, such as a file that does not load, is raised.
    """

    def __init__(self, subject: Subject, bar_table: BarTable, options: ProbeSettings) -> None:
        self.bar_table, self.options = bar_table, options
        self.accesses: dict[Access, None] = {}  # of every call so far, in order
        self.process_per_call = self._may_keep_state = False
        self.description = Description({})
        self._handler = Handler(subject, bar_table, options.model_files)
        self._libraries: list[str] = []
        self._workers: Pool | None = None
        files = [*subject.source.files(), *options.model_files] if options.sandbox else []
        wrapper = sandbox_command(files) if options.sandbox else ()
        self.limits = WorkerLimits(options.timeout, options.max_memory_mb, wrapper)
        keep_freed_memory()
        if options.needs_workers:
            self._start_workers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def describe(self, identify: bool = False) -> Reply:
        """Load the code and describe it. With `identify`, also give its keys as a trial."""
        reply = self._call(Call(None, audit=True, identify=identify))
        # A file that fails to load because it reads outside data is a finding, not a mistake.
        if reply.crash and reply.misused and not self.accesses:
            hidden = self.options.sandbox and "No module named" in reply.crash.message
            raise SET_UP_FAULTS.get(reply.crash.kind, UsageError)(
                reply.crash.message + SANDBOX_HINT * hidden
            )
        if reply.description:
            self.description = reply.description
            self._may_keep_state = reply.description.may_stash or self._left_state(reply)
        return reply

    def once(self) -> Reply:
        """Run on the real table, when no probes will follow."""
        return self._checked(self._call(Call(WHOLE, record=True, quiet=False)))

    def varied(self, identify: bool = False, **changes: object) -> Reply:
        """Run on the real table, with these fields of the subject changed."""
        call = Call(WHOLE, record=True, changes=changes, identify=identify)
        return self._checked(self._call(call))

    def real(self, first: int = 0) -> Reply:
        """Run on the real table. `first` is the position of the first bar that is judged.

        The code also runs on a short table before and after. If those two runs differ, or it
        leaves values on a library, it keeps state between calls that could hide a leak. Every call
        from then on gets a process of its own.
        """
        times = self.bar_table.timeline
        short = Call(Probe(Truncation(int(times[min(first + 2, len(times) - 1)]))), audit=True)
        whole = Call(WHOLE, record=True, audit=True, quiet=False)
        if self._handler.subject.source.stale:
            return self.once()
        if not (shared := self._may_keep_state):
            before, real = self._call(short), self._call(whole)
            shared = self._left_state(before) or self._left_state(real)
            shared = shared or bool(real.output and not _same(before, self._call(short)))
        if shared:
            self.process_per_call = True
            self.limits = replace(self.limits, process_per_call=True, preload=self._libraries)
            self._start_workers()
            real = self._call(whole)
        return self._checked(real)

    def observe(self, probe: Probe, *, trace: bool = False) -> Reply:
        """Run on an edited table. With `trace`, follow the code's variables line by line."""
        return self._call(Call(probe, trace=trace))

    def output(self, probe: Probe) -> Output | None:
        """Run on an edited table, and return only the output: None after a crash."""
        return self.observe(probe).output

    def map(self, probes: Iterable[Probe], *, record: bool = False) -> Iterator[Reply]:
        """Run on each edited table. Replies come in order, whatever the number of workers."""
        calls = (Call(probe, record=record) for probe in probes)
        if self._workers is None or self._workers.size == 1:
            return map(self._call, calls)
        return map(self._received, self._workers.map(calls))

    def _left_state(self, reply: Reply) -> bool:
        """Whether the call changed the environment, or left a value on a library.

        Libraries add values to one another too, so only names in the user's code count.
        """
        return reply.set_variables or not self.description.names.isdisjoint(reply.added)

    def _start_workers(self) -> None:
        self.close()
        frozen = Snapshot.take(self._handler, max_bytes=math.inf)
        if frozen.problem:
            raise UsageError(
                f"The code or its settings cannot be sent to a worker ({frozen.problem}). "
                "Pass the strategy as a file, or leave out timeout=, jobs= and sandbox=."
            )
        self._workers = Pool(frozen, self.options.jobs, self.limits, PLAIN_TYPES)  # type: ignore[arg-type]

    def _call(self, call: Call) -> Reply:
        return self._received(self._workers.call(call) if self._workers else self._handler(call))

    def _received(self, reply: Reply | WorkerError) -> Reply:
        if isinstance(reply, WorkerError):
            return Reply(crash=Crash(type(reply).__name__, str(reply), None, fatal=True))
        self.accesses.update(dict.fromkeys(reply.accesses))
        self._libraries += reply.libraries
        return reply

    def _checked(self, reply: Reply) -> Reply:
        crash = reply.crash
        if crash and crash.ours and crash.kind in SET_UP_FAULTS and not self.accesses:
            raise SET_UP_FAULTS[crash.kind](crash.message)
        absent = NO_ATTRIBUTE.match(crash.message) if crash and self._workers else None
        if absent and hasattr(getattr(pd, absent[1]), absent[2]):
            raise UsageError(
                f"{absent[1]}.{absent[2]} was added to pandas in this process, not in workers. "
                "Do that import or registration inside the strategy, or pass it as a file."
            )
        return reply


def _same(one: Reply, other: Reply) -> bool:
    if one.output is None or other.output is None:
        return one.output is other.output
    return not one.output.differences(other.output, WHOLE.until)
