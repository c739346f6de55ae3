"""`check_sources`: which tables each feature reads, and whether it waits for their rows."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from functools import cache
from typing import Any, Unpack

import pandas as pd

from backtester import UsageError
from backtester.core.times import TimeLike, to_timestamp
from backtester.isolation.lock import process_lock
from verify.common.toml_files import require_known
from verify.features.check import named
from verify.features.table import FEWEST_ROWS, bar_table_of
from verify.probing.wording import unvouched
from verify.sources.edits import Edit
from verify.sources.pairing import Movement, Pairing
from verify.sources.report import SourceFinding, SourceReport
from verify.sources.subject import TablesSubject
from verify.subjects.loading import source_of
from verify.subjects.options import ProbeOptions, ProbeSettings
from verify.subjects.output import format_value, missing
from verify.subjects.runner import Runner
from verify.tables.availability import DEFAULT_DELAY, clock_of, is_after

FAR = pd.Timedelta(weeks=52 * 100)  # a delay that puts every row after any cutoff


@process_lock
def check_sources(
    compute: object,
    sources: Mapping[str, pd.DataFrame],
    *,
    timestamps: Mapping[str, str | None],
    declared: Mapping[str, Iterable[str]],
    cutoff: TimeLike | None = None,
    delay: timedelta | str = DEFAULT_DELAY,
    keys: str | Iterable[str] | None = None,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[ProbeOptions],
) -> SourceReport:
    """Find features that read a table which they do not declare, or read it too early.

    Each table is delayed, shuffled, rescaled and thinned in turn, to see which features change. See
    docs/guides/sources.md.

    Args:
        compute: A function, or "file.py:name", that returns a column for each feature. It takes
            one dict of the tables, or each table by its name.
        sources: The tables, by name.
        timestamps: For each table, the column that says when its rows became available, or None
            for a static table.
        declared: For each feature, the tables that it may read.
        cutoff: A time. No feature may depend on rows that became available after it.
        delay: How much later each table's rows are made to arrive, such as "21D".
        keys: The result's columns that identify its rows. By default they are worked out.
        params: Keyword arguments for `compute`.
        **options: The probe options of `verify_strategy`: `exhaustive`, `max_calls`, `seed`,
            `model_files`, `trained_until`, `jobs`, `timeout`, `max_memory_mb`, `sandbox` and
            `progress`.

    Returns:
        A `SourceReport`, with the findings and a matrix of features by tables.

    Raises:
        UsageError: If an argument is malformed, or `compute` fails or returns no features on the
            real tables.

    Example:
        >>> import pandas as pd
        >>> from verify import check_sources
        >>> tables = {
        ...     "orders": pd.DataFrame({"amount": [10.0, 20.0, 40.0]}),
        ...     "refunds": pd.DataFrame({"refund": [1.0, 2.0, 4.0]}),
        ... }
        >>> def compute(orders, refunds):
        ...     return {"spend": orders["amount"].sum() - refunds["refund"].sum()}
        >>> declared = {"spend": ["orders"]}
        >>> report = check_sources(compute, tables, timestamps={}, declared=declared)
        >>> [(found.feature, found.kind, found.source) for found in report.findings]
        [('spend', 'undeclared', 'refunds')]
    """
    probing = ProbeSettings.checked(options)
    subject = TablesSubject(
        source_of(named(compute), dict(params or {})),
        *_checked(sources, timestamps, declared),
        None if keys is None else (keys,) if isinstance(keys, str) else tuple(keys),
        None if cutoff is None else to_timestamp(cutoff, "cutoff"),
        probing.seed,
    )
    lateness = _delay(delay)
    unused = bar_table_of(pd.DataFrame({"row": range(FEWEST_ROWS)}))
    with Runner(subject, unused, probing) as runner:
        loaded = runner.describe()
        reply = runner.real() if loaded.description else loaded
        if reply.output is None:
            raise UsageError(f"{subject.source.name} stops on the real tables with {reply.crash}")
        real = reply.output.notes
        if not len(real["known"]) or not (real["values"] or real["set_aside"]):
            raise UsageError(
                f"{subject.source.name} returns no rows, or no column but its keys, so there is "
                "nothing to check. Check its filters, and name each feature in declared=."
            )
        return _SourceCheck(runner, subject, real, lateness).report()


class _SourceCheck:
    def __init__(
        self, runner: Runner, subject: TablesSubject, real: Mapping[str, Any], delay: pd.Timedelta
    ) -> None:
        self._runner, self._subject, self._real, self._delay = runner, subject, real, delay
        self._features = list(real["values"])
        require_known(subject.declared, [*self._features, *real["set_aside"]], "declared")
        unstated = [name for name in subject.tables if name not in subject.clocks]
        self._notes = (
            {f"Taken as static, with no clock: {', '.join(unstated)}.": None} if unstated else {}
        )
        self._unchecked: dict[str, str] = dict(real["set_aside"])
        self._blank = [name for name, values in real["values"].items() if missing(values).all()]
        self._unchecked |= dict.fromkeys(self._blank, "it has no value on any row")
        self._paired = cache(self._run)
        self._mirrored = next(filter(self._mirrors, subject.clocks), None)

    def report(self) -> SourceReport:
        subject, findings = self._subject, list[SourceFinding]()
        matrix = pd.DataFrame(index=self._features, columns=list(subject.tables), dtype=float)
        repeats = [self._run(None)]
        for table in subject.tables:
            for feature in self._features:
                movements = self._movements(feature, table)
                matrix.loc[feature, table] = max(
                    (m.share for m in movements.values()), default=None
                )
                findings += self._findings(feature, table, movements)
        repeats += [self._run(None)]
        steady = {
            f
            for f in self._features
            if all(r and r.is_same and r.exact(f) == Movement(0) for r in repeats)
        }
        for feature in self._features:
            if feature not in steady:
                matrix.loc[feature] = None
                self._unchecked[feature] = "it differs between two runs on the same tables"
            elif feature not in subject.declared:
                self._unchecked[feature] = "it is not in declared="
        findings = [finding for finding in findings if finding.feature in steady]
        if blocked := self._blocked():
            self._unchecked = dict.fromkeys(self._features, blocked) | self._unchecked
        findings.sort(key=lambda finding: self._features.index(finding.feature))
        notes = tuple(self._notes)
        return SourceReport(
            subject.source.name, findings, matrix, subject.declared, self._unchecked, notes
        )

    def _run(self, edit: Edit | None) -> Pairing | None:
        reply = self._runner.varied(edit=edit, row_names=tuple(self._real["row_names"]))
        if reply.output is None and edit:
            self._notes[f"Given {edit.table} {edit}, it stops with {reply.crash}"] = None
        return Pairing(self._real, reply.output.notes) if reply.output else None

    def _mirrors(self, table: str) -> bool:
        """Return whether the result has one row per row of this table, with no key or time."""
        rows = len(self._subject.tables[table])
        if not self._real["is_anonymous"] or len(self._real["known"]) != rows:
            return False
        thinned = self._paired(Edit(table, "thin"))
        return thinned is not None and thinned.edited_rows == rows // 2

    def _undated(self, feature: str) -> None:
        self._unchecked[feature] = (
            f"it has a row for each row of {self._mirrored}, with no time (return that column too)"
        )

    def _movements(self, feature: str, table: str) -> dict[Edit, Movement]:
        """Return how the feature moved under each edit of the table that could be compared."""
        edits = [Edit(table, "delay", self._delay)] * (table in self._subject.clocks)
        edits += [Edit(table, "permute"), Edit(table, "rescale"), Edit(table, "thin")]
        found = {}
        for edit in edits:
            pairing = self._paired(edit)
            # Fewer rows in the result may fairly change what is counted along them.
            is_fair = pairing and (pairing.is_same or edit.kind != "thin")
            if pairing and is_fair and (movement := pairing.exact(feature)):
                found[edit] = movement
        return found

    def _findings(
        self, feature: str, table: str, movements: Mapping[Edit, Movement]
    ) -> Iterator[SourceFinding]:
        subject = self._subject
        moved = {edit: movement for edit, movement in movements.items() if movement.share}
        if feature in subject.declared and table not in subject.declared[feature]:
            if moved:
                fix = f"Stop it reading {table}, or add that to its declared tables."
                yield _finding(feature, "undeclared", *next(iter(moved.items())), fix)
            elif not {"permute", "rescale"} <= {edit.kind for edit in movements}:
                self._unchecked[feature] = f"not every change to {table} could be compared"
        elif feature in subject.declared and table in subject.clocks and feature not in self._blank:
            yield from self._bypass(feature, table, bool(moved))
        if subject.cutoff is not None and table in subject.clocks:
            yield from self._future(feature, table)

    def _bypass(self, feature: str, table: str, reads_it: bool) -> Iterator[SourceFinding]:
        """Yield a finding if the feature ignores when the table's rows became available.

        A short delay may carry no row across the cutoff, so longer ones are tried too.
        """
        clock = self._subject.clocks[table]
        times = clock_of(self._subject.tables[table], clock)
        half = pd.Timedelta(weeks=(times.max() - times.min()).days // 14 + 1)
        compared = []
        for delay in (self._delay, half, FAR):
            if pairing := self._paired(Edit(table, "delay", delay)):
                movement = pairing.exact(feature)
                if not pairing.is_same or movement is None or movement.share:
                    return
                compared.append(delay)
        if table == self._mirrored:  # a delay only changes the rows' times, which the result omits
            self._undated(feature)
            return
        if len(compared) < 2:
            self._unchecked[feature] = f"it could not be run with the clock of {table} delayed"
            return
        summary = f"It does not move however late {clock!r} says that the rows came."
        fix = f"Filter or join {table} on {clock!r}, rather than on when things happened."
        if not reads_it:
            summary += " Nor does it move with their values."
            fix = f"Read {table} from the function's argument, or take it out of declared=."
        yield SourceFinding(feature, table, "bypasses_clock", summary, fix)

    def _future(self, feature: str, table: str) -> Iterator[SourceFinding]:
        compared = False
        for kind in ("delete", "rewrite"):
            edit = Edit(table, kind, cutoff=self._subject.cutoff)
            if (pairing := self._paired(edit)) and (movement := pairing.until_cutoff(feature)):
                compared = True
                if movement.share and not self._is_proof(pairing, feature):
                    self._undated(feature)
                elif movement.share and pairing.until_cutoff(feature, "published") == Movement(0):
                    self._unchecked[feature] = (
                        "its rows have two times, and it is clean only by the later one (if a "
                        "row is used from then, put that column first in the result or in keys=)"
                    )
                elif movement.share:
                    fix = (
                        f"Keep only the rows of {table} that were available, before any other step."
                    )
                    yield _finding(feature, "reads_future", edit, movement, fix)
                    return
        if not compared:
            self._unchecked[feature] = f"it could not be compared without the later rows of {table}"

    def _is_proof(self, pairing: Pairing, feature: str) -> bool:
        """Return whether the movement proves a leak.

        If the result's rows have no times, those from after the cutoff may fairly change. It is a
        leak only if more values changed than there are such rows.
        """
        subject = self._subject
        if self._mirrored is None or subject.cutoff is None:
            return True
        times = clock_of(subject.tables[self._mirrored], subject.clocks[self._mirrored])
        return bool(pairing.values_lost(feature) > is_after(times, subject.cutoff).sum())

    def _blocked(self) -> str | None:
        """Return why the function may read more than the tables that it is given, or None."""
        runner, rows = self._runner, max(map(len, self._subject.tables.values()))
        if access := next(iter(runner.accesses), None):
            return f"the function reaches {access.target}, which no probe can change"
        if held := unvouched(runner.description.held, runner.options, rows):
            return f"the function holds {held[0]}, which no probe can change"
        if stale := self._subject.source.stale:
            return f"its runs share their state, since {stale}"
        return None


def _finding(feature: str, kind: Any, edit: Edit, movement: Movement, fix: str) -> SourceFinding:
    summary = (
        f"Given {edit.table} {edit}, it moves in {movement.share:.1%} of its rows; at "
        f"{movement.row}, from {format_value(movement.before)} to {format_value(movement.after)}."
    )
    return SourceFinding(feature, edit.table, kind, summary, fix)


def _checked(sources: Any, timestamps: Any, declared: Any) -> tuple[Any, Any, Any]:
    for name, given in (("sources", sources), ("timestamps", timestamps), ("declared", declared)):
        if not isinstance(given, Mapping):
            raise UsageError(f"{name} must be a dict, not a {type(given).__name__}.")
    are_named = (isinstance(n, str) and isinstance(t, pd.DataFrame) for n, t in sources.items())
    if not sources or not all(are_named):
        raise UsageError('sources must be like {"orders": a DataFrame}.')
    require_known(timestamps, list(sources), "timestamps")
    clocks = {name: column for name, column in timestamps.items() if column is not None}
    for name, column in clocks.items():
        if clock_of(sources[name], column).isna().all():
            raise UsageError(f"{name} has no time in {column!r}. Give None for a static table.")
    return dict(sources), clocks, {str(f): _tables(f, declared[f], sources) for f in declared}


def _tables(feature: object, given: Any, sources: Iterable[str]) -> frozenset[str]:
    if not isinstance(given, Iterable):
        raise UsageError(f"declared[{feature!r}] is a list of tables, [] for none, not {given!r}.")
    names = [given] if isinstance(given, str) else list(given)
    require_known(names, list(sources), f"declared[{feature!r}]")
    return frozenset(names)


def _delay(given: Any) -> pd.Timedelta:
    try:
        if isinstance(given, timedelta | str) and pd.Timedelta(0) < pd.Timedelta(given) < FAR:
            return pd.Timedelta(given)
    except ValueError:
        pass
    raise UsageError(f'delay is a positive length of time, such as "21D", not {given!r}.')
