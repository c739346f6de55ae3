"""Look for a witness: two tables that agree up to a bar, on which the output up to it differs."""

from dataclasses import dataclass
from typing import Protocol

from backtester.data.sheet import Sheet
from verify.causality.probes import Probe, mirror, plan
from verify.subjects.crash import USER_FAULTS, Crash
from verify.subjects.output import Difference, Output

CONFIRMATIONS = 4


class Subject(Protocol):
    """Anything that maps a table to values per bar, with fresh state for every call."""

    def observe(self, sheet: Sheet, until: int) -> Output: ...


@dataclass(frozen=True)
class Witness:
    probe: Probe
    difference: Difference  # the real table's value first


@dataclass
class Findings:
    planned: int = 0
    compared: int = 0
    witness: Witness | None = None
    unrepeatable: Difference | Crash | None = None
    last_error: Crash | None = None


def probe(subject: Subject, sheet: Sheet, real: Output) -> Findings:
    """`real` is the subject's output on the untouched table."""
    findings = Findings(unrepeatable=_repeat(subject, sheet, int(sheet.timeline[-1]), real))
    if findings.unrepeatable:
        return findings
    probes = plan(real.times, real.changes())
    findings.planned = len(probes)
    for planned in probes:
        # Code that cannot run on a short table can still be shown another future.
        for attempt in dict.fromkeys([planned, mirror(planned.cut)]):
            edited = attempt.edit(sheet, attempt.cut)
            try:
                output = subject.observe(edited, attempt.cut)
            except USER_FAULTS as error:
                findings.last_error = Crash.of(error)
                continue
            findings.compared += 1
            if difference := real.first_difference(output, attempt.cut):
                # Chance must not be called a leak: both sides have to repeat.
                for table, expected in [(sheet, real), (edited, output)] * CONFIRMATIONS:
                    findings.unrepeatable = _repeat(subject, table, attempt.cut, expected)
                    if findings.unrepeatable:
                        return findings
                findings.witness = Witness(attempt, difference)
                return findings
            break
    return findings


def _repeat(subject: Subject, sheet: Sheet, until: int, first: Output) -> Difference | Crash | None:
    try:
        return first.first_difference(subject.observe(sheet, until), until)
    except USER_FAULTS as error:
        return Crash.of(error)
