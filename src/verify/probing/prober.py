"""Probe user code for look-ahead.

The proof of a leak is called a witness: two tables that agree up to a bar, on which the code's
output up to that bar differs.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any

import numpy as np

from backtester.core.times import END_OF_TIME, Nanos
from verify.common.progress import tracked
from verify.probing.plan import SHORT_HOLE, plan
from verify.probing.windows import cleared_on_windows, for_whole_table, window_length
from verify.subjects.calls import Reply
from verify.subjects.crash import Crash
from verify.subjects.output import Difference, Output, missing
from verify.subjects.runner import Runner
from verify.tables.edits import WHOLE, Edit, Probe, Rewrite, Truncation

CONFIRMATIONS = 3
MOST_FATAL = 3  # hangs and dead workers, after which probing stops
LONG_HOLE = 40  # bars: enough to cross a month's end
SMALL = 1e-4  # of a channel's largest value; a larger difference is never rounding
FLOAT32_STEPS = 3e-7
FAINT = 1e-3
OVERRUN = 2  # a sweep that has taken this many times its budget is given up


@dataclass(frozen=True)
class Witness:
    edit: Edit
    difference: Difference  # the real table's value first


@dataclass
class Findings:
    bars: int = 0
    planned: int = 0
    compared: Counter[str] = field(default_factory=Counter)  # of the plan, by style of edit
    swept: int = 0  # prefixes tried after the plan; unless exhaustive, this depends on speed
    found_in_sweep: bool = False
    on_windows: list[Edit] = field(default_factory=list)  # of the plan, those that a window cleared
    window: int = 0  # the bars before the cut in each of those windows
    cuts: set[int] = field(default_factory=set)  # on the whole table
    prefixes: set[int] = field(default_factory=set)
    witnesses: dict[str, Witness] = field(default_factory=dict)  # by channel
    unrepeatable: dict[str, Difference] = field(default_factory=dict)
    crash_on_repeat: Crash | None = None
    last_error: Crash | None = None
    values_compared: Counter[str] = field(default_factory=Counter)  # by channel, if not missing
    reads_other_rows: set[str] = field(default_factory=set)
    rounding: dict[str, float] = field(default_factory=dict)  # the noise allowed, by channel
    last_row: Difference | None = None  # it is flat on a table's last row, whatever follows

    @property
    def witness(self) -> Witness | None:
        return next(iter(self.witnesses.values()), None)

    @property
    def repeats(self) -> bool:
        return not self.unrepeatable and not self.crash_on_repeat

    @property
    def bars_checked(self) -> int:
        return len(self.cuts | {edit.cut for edit in self.on_windows})

    @property
    def every_bar(self) -> bool:
        return len(self.cuts) >= self.bars - 1  # the last bar has no future to remove

    @property
    def enough_ran(self) -> bool:
        return self.planned > 0 and self.compared.total() >= self.planned / 2


def probe(
    runner: Runner, real: Output, *, each_channel: bool = False, edits: list[Edit] | None = None
) -> Findings:
    """Run the planned probes, and compare each with `real`, the output on the untouched table.

    It stops at the first witness or unrepeatable value. With `each_channel` it goes on until every
    channel has one or the probes run out. `edits` take the place of its own plan.
    """
    prober = _Prober(runner, real, each_channel)
    prober.run(edits)
    return prober.findings


def planned_edits(runner: Runner, real: Output) -> list[Edit]:
    """Return the edits that `probe` would make. Planning them takes two runs."""
    return _plan(runner, real, _Prober(runner, real, False).echo())


def _plan(runner: Runner, real: Output, echoes: Nanos) -> list[Edit]:
    options, numbers = runner.options, runner.description.numbers
    return plan(runner.bar_table, real, echoes, numbers, options.max_calls, options.seed)


def _without(edits: list[Edit], made: list[Edit]) -> list[Edit]:
    gone = set(made)
    return [edit for edit in edits if edit not in gone]


class _Prober:
    def __init__(self, runner: Runner, real: Output, each_channel: bool) -> None:
        self._runner, self._real, self._each_channel = runner, real, each_channel
        self._fatal = 0
        self._seconds: dict[int, float] = {}  # how long the plan's truncations took, by cut
        self.findings = Findings(bars=len(real.times))

    def run(self, given: list[Edit] | None) -> None:
        self._repeat(WHOLE, self._real)
        echoes = self._real.times[:0] if self._done else self.echo()  # its two runs are probes too
        if self._done:
            return
        edits = given or _plan(self._runner, self._real, echoes)
        self.findings.planned = len(edits)
        if length := window_length(self._runner):
            edits = self._left_by_windows(edits, length)
        if not self._done:
            self._on_whole_table(edits)
        if not self._done:
            self._sweep()

    def _left_by_windows(self, edits: list[Edit], length: int) -> list[Edit]:
        """Make a few probes on the whole table and the rest on windows. Return those still open."""
        findings, early = self.findings, int(self._runner.bar_table.timeline[length])
        first = for_whole_table(edits, early)
        failed = self._on_whole_table(first)
        edits = _without(edits, first)
        # Windows must not stand in for probes that the code cannot survive on the whole table.
        if self._done or any(edit.cut > early for edit in failed):
            return edits
        cleared = cleared_on_windows(self._runner, self._real, edits, length)
        findings.on_windows, findings.window = cleared, length
        findings.compared.update(edit.style for edit in cleared)
        return _without(edits, cleared)

    def _on_whole_table(self, edits: list[Edit]) -> list[Edit]:
        """Make these probes of the plan, and return those on which the code crashed."""
        failed, clock = [], monotonic()
        for edit, compared in self._tried(edits, "Probing"):
            self.findings.compared.update([compared.style] if compared else [])
            if compared != edit:
                failed.append(edit)
            took, clock = monotonic() - clock, monotonic()
            if isinstance(edit, Truncation):
                self._seconds[edit.cut] = took
        return failed

    def _sweep(self) -> None:
        """Cut the whole table at every bar that the plan left out, if there is time.

        These extra probes do not count towards `enough_ran`, so a faster machine can only add a
        finding.
        """
        findings, options, seconds = self.findings, self._runner.options, self._seconds
        times = self._real.times[:-1]
        count, deadline = len(times) - len(seconds), math.inf
        if options.sweep_seconds:
            if sum(seconds.values()) * count > options.sweep_seconds * len(seconds):
                return
            deadline = monotonic() + OVERRUN * options.sweep_seconds
        elif not options.exhaustive:
            count = options.swept_before
        if not count:
            return
        cuts = np.setdiff1d(times, list(seconds))[:count]
        settled = self._settled
        for _ in self._tried(list(map(Truncation, cuts.tolist())), "Checking every bar"):
            findings.swept += 1
            if monotonic() > deadline:
                break
        findings.found_in_sweep = self._settled != settled

    def _tried(self, edits: Sequence[Edit], label: str) -> Iterator[tuple[Edit, Edit | None]]:
        """Run each edit. Yield it with the edit that was compared: itself, a fallback, or None."""
        replies = self._runner.map(map(Probe, edits))
        replies = tracked(replies, len(edits), label, self._runner.options.progress)
        for edit, reply in zip(edits, replies, strict=True):
            yield edit, self._judge(edit, reply)
            if self._done:
                break

    @property
    def _settled(self) -> set[str]:
        return self.findings.witnesses.keys() | self.findings.unrepeatable.keys()

    @property
    def _done(self) -> bool:
        settled = self._settled
        if self.findings.crash_on_repeat or self._fatal >= MOST_FATAL:
            return True
        return settled >= self._real.channels.keys() if self._each_channel else bool(settled)

    def echo(self) -> Nanos:
        """Change one bar, and return the later times at which that begins to affect the output.

        Those are where a model was probably refitted, so the plan aims probes at them.
        """
        times = self._real.times
        starts = [times[:0]]
        for share, variant in ((0.35, 0), (0.6, 1)) if len(times) > 3 else ():
            bar = int(len(times) * share)
            edit = Rewrite(int(times[bar - 1]), "nudge", 2 * self._runner.options.seed + variant)
            if (output := self._runner.output(Probe(edit, stop=END_OF_TIME))) is None:
                continue
            self._compare(edit, output)
            moved = np.zeros(len(times) + 1, dtype=bool)
            for channel, (_, _, gap) in self._real.gaps_to(output, END_OF_TIME).items():
                moved[: len(gap)] |= gap > 0
                if gap[bar + 1 :].any():
                    self.findings.reads_other_rows.add(channel)
            on = np.flatnonzero(moved[1:-1] & ~moved[:-2]) + 1
            starts.append(times[on[on > bar]])
        ranks = np.concatenate([np.arange(len(part)) for part in starts])
        return np.concatenate(starts)[np.argsort(ranks, kind="stable")]

    def _judge(self, edit: Edit, reply: Reply) -> Edit | None:
        """Compare one probe's output with the real one, and return the edit that was compared.

        If the code crashed, as it may on a shorter table, a rewrite of the same length is tried.
        """
        fallbacks = [Rewrite(edit.cut, "mirror"), Rewrite(edit.cut, "fresh")]
        if isinstance(edit, Rewrite):
            fallbacks = [replace(edit, hole=0)] if edit.hole else []
        while reply.output is None:
            self.findings.last_error = reply.crash
            self._fatal += bool(reply.crash and reply.crash.fatal)
            if not fallbacks or self._done:
                return None
            edit = fallbacks.pop(0)
            reply = self._runner.observe(Probe(edit))
        self.findings.cuts.add(edit.cut)
        if isinstance(edit, Truncation):
            self.findings.prefixes.add(edit.cut)
        self._compare(edit, reply.output)
        return edit

    def _compare(self, edit: Edit, output: Output) -> None:
        findings = self.findings
        if self._each_channel:
            for channel, (a, b, _) in self._real.gaps_to(output, edit.cut).items():
                findings.values_compared[channel] += int((~missing(a) & ~missing(b)).sum())
        suspects = [d for d in self._open_differences(edit, output) if not self._rounds(edit, d)]
        if not suspects or self._done:
            return
        blanked = [d for d in suspects if self._blanks_last_row(edit, d)]
        if blanked and len(blanked) == len(suspects):
            self._look_behind_blank(edit, blanked[0])
            return
        # Random output must not be called a leak, so both outputs have to be reproducible.
        for _ in range(CONFIRMATIONS):
            self._repeat(Probe(edit).unedited(), self._real)
            self._repeat(Probe(edit), output)
            if self._done:
                return
        for difference in suspects:
            if difference.channel not in findings.unrepeatable and difference not in blanked:
                findings.witnesses[difference.channel] = Witness(edit, difference)

    def _open_differences(self, edit: Edit, output: Output) -> list[Difference]:
        settled = self._settled
        differences = self._real.differences(output, edit.cut, self.findings.rounding)
        return [difference for difference in differences if difference.channel not in settled]

    def _repeat(self, probe: Probe, expected: Output) -> None:
        reply = self._runner.observe(probe)
        if reply.output is None:
            self.findings.crash_on_repeat = reply.crash
            return
        for difference in expected.differences(reply.output, probe.until):
            if self._is_float32_step(difference):  # threads may sum in any order
                self.findings.rounding.setdefault(difference.channel, 4 * difference.size)
            else:
                self.findings.unrepeatable.setdefault(difference.channel, difference)

    def _largest(self, channel: str) -> float:
        values: Any = self._real.cells(channel)
        is_text = values.dtype.kind != "f"
        return 0 if is_text else float(abs(values[np.isfinite(values)]).max(initial=0))

    def _is_float32_step(self, difference: Difference) -> bool:
        return difference.size < FLOAT32_STEPS * self._largest(difference.channel)

    def _rounds(self, edit: Edit, difference: Difference) -> bool:
        """Whether a small difference is only floating-point rounding.

        No tolerance can tell rounding from a faint leak. So the edit is repeated a thousand times
        smaller: a leak shrinks with it, and rounding does not.
        """
        channel = difference.channel
        if not difference.size < SMALL * self._largest(channel):
            return False
        same_length = (
            replace(edit, hole=0) if isinstance(edit, Rewrite) else Rewrite(edit.cut, "fresh")
        )
        sizes = []
        for scale in (1, FAINT):
            output = self._runner.output(Probe(replace(same_length, scale=scale)))
            found = self._real.differences(output, edit.cut) if output else []
            sizes.append(next((d for d in found if d.channel == channel), None))
        full, faint = sizes
        # A value or two that is one float32 step off can vanish by chance.
        stray = full is None or (full.count < 3 and self._is_float32_step(full))
        if full and not stray and (faint is None or faint.size < 0.05 * full.size):
            return False
        self.findings.rounding[channel] = 2 * difference.size
        return True

    def _blanks_last_row(self, edit: Edit, difference: Difference) -> bool:
        only_there = difference.time == edit.cut and isinstance(edit, Truncation)
        return only_there and not self._each_channel and not difference.second

    def _look_behind_blank(self, edit: Edit, difference: Difference) -> None:
        """Decide what it means that the output is flat on the last row of a cut table.

        The code may use `shift(-1)`, or may only drop its last row. It leaks if rewriting the later
        bars changes that row.
        """
        cut, first_time = edit.cut, self.findings.last_row is None
        rewrites = [
            Rewrite(cut, "mirror"),
            Rewrite(cut, "shock", len(self.findings.cuts), LONG_HOLE),
        ]
        if first_time:
            rewrites += [Rewrite(cut, "shock", n, hole) for n in (0, 1) for hole in (0, SHORT_HOLE)]
            rewrites += [Rewrite(cut, "halt"), Rewrite(cut, "fresh"), Rewrite(cut, "fresh", 1)]
        ran = False
        for rewrite in dict.fromkeys(each.fair_on(self._runner.bar_table) for each in rewrites):
            if not self._done and (output := self._runner.output(Probe(rewrite))):
                ran = True
                self._compare(rewrite, output)
        # Code that only drops its last row is flat there on the whole table too.
        last = self._real.cells(difference.channel)[-1]
        if self._done:
            return
        if ran and not last:
            self.findings.last_row = self.findings.last_row or difference
        else:
            self.findings.witnesses[difference.channel] = Witness(edit, difference)
