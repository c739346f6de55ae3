"""The base of the adapters that run a whole file."""

import ast
import contextlib
import copy
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, ClassVar, Self

import pandas as pd

from backtester import MarketData, UsageError
from backtester.core.times import END_OF_TIME
from backtester.data.bar_table import BarTable
from backtester.isolation.snapshot import swapped_modules
from verify.identity.documents import describe_strategy, plain
from verify.identity.hashes import digest
from verify.identity.source_text import unparsed
from verify.subjects.adapters.whole_file.drawing import NOTEBOOK_NAMES, blank_drawing
from verify.subjects.adapters.whole_file.effects import Effects, Patch, patched
from verify.subjects.adapters.whole_file.feed import (
    OTHER_READERS,
    TEXT_READERS,
    Feed,
    Frames,
    Shapes,
    frames_of,
)
from verify.subjects.adapters.whole_file.survey import ASKED, Survey
from verify.subjects.crash import USER_FAULTS, Crash
from verify.subjects.loading import FileSource
from verify.subjects.options import ProbeSettings
from verify.subjects.output import Output
from verify.subjects.runner import Runner
from verify.subjects.subject import VARIANTS, Description, TradingSubject


class StopFile(BaseException):
    """Ends the file early, as if it had finished. `except Exception` lets it by."""


@dataclass
class FileRun:
    """One run of a file."""

    feed: Feed  # `feed.bars(ticker)` answers for an engine's own downloader
    variables: dict[str, Any] = field(default_factory=dict)  # the file's globals
    refused: list[str] = field(default_factory=list)  # what it was not let do
    harmless: Sequence[str] = ()  # invented sources on which no decision depends
    wrote: Callable[[Any], bool] = bool  # whether it has written this path itself

    @property
    def unrun(self) -> tuple[str, ...]:
        """What could not be run as written, for `Reported.unrun`."""
        lacking = [name for name in self.feed.invented if name not in self.harmless]
        asked = [f"it asks for {name}, which is not in the table" for name in lacking]
        return tuple(dict.fromkeys([*asked, *self.refused]))


@dataclass(frozen=True)
class WholeFileSubject(TradingSubject):
    """Code that is run from its first line to its last for every call. Implement `decide`."""

    shapes: Shapes = field(default_factory=Shapes)
    harmless: Sequence[str] = ()
    survey: str | None = None  # for one call: the method to run in place of `decide`
    runs: list[FileRun] | None = None  # which collects that call's runs

    reader_names: ClassVar[tuple[str, ...]] = (*TEXT_READERS, *OTHER_READERS)  # or their endings

    @classmethod
    def readers(cls, read: Callable[..., None]) -> list[Patch]:
        """Return patches that call `read` with the path whenever a table is about to be read."""
        return [(pd, name, read) for name in (*TEXT_READERS, *OTHER_READERS)]

    @property
    def file(self) -> FileSource:
        assert isinstance(self.source, FileSource)
        return self.source

    @property
    def params(self) -> dict[str, Any]:
        """The parameters for this call: the user's, or a search's variant."""
        given = self.source.params
        chosen = given if self.variant is None else given[VARIANTS][self.variant]
        return {**chosen, **self.overrides}

    @contextlib.contextmanager
    def running(
        self,
        data: MarketData | Frames,
        patches: Iterable[Patch] | Callable[[FileRun], Iterable[Patch]] = (),
        *,
        constants: Mapping[str, Any] | None = None,
        as_main: bool = True,
        survives: Callable[[Exception], bool] = lambda error: False,
    ) -> Iterator[FileRun]:
        """Run the file on these bars, and yield its variables with all patches still in place.

        Args:
            data: The bars that its data sources answer from.
            patches: Attributes to replace while it runs, such as an engine's `Backtest.run`,
                or a function that makes them for this run.
            constants: New values for its top-level assignments, such as `FAST = 20`.
            as_main: Also run what is under `if __name__ == "__main__"`.
            survives: Says whether an error only ends the file, rather than being raised.
        """
        frames = frames_of(data) if isinstance(data, MarketData) else data
        run = FileRun(Feed(frames, self.shapes, self.file.words), harmless=self.harmless)
        run.refused += self.file.skipped
        if self.runs is not None:
            self.runs.append(run)
        effects = Effects(run.refused.append)
        run.wrote = effects.wrote
        patches = patches(run) if callable(patches) else patches
        models = {path.name for path in self.model_files}
        readers = run.feed.patches(lambda path: effects.wrote(path) or Path(path).name in models)
        arguments = sys, "argv", [str(self.file.path)]
        with (
            self.file.module("__main__" if as_main else None) as module,
            swapped_modules(run.feed.modules()),
            patched([*blank_drawing(), *effects.patches(), *readers, arguments, *patches]),
            contextlib.redirect_stdout(_Discarded()),
            contextlib.redirect_stderr(_Discarded()),
        ):
            run.variables = vars(module)
            run.variables.update(NOTEBOOK_NAMES, __constants__=copy.deepcopy(constants))
            try:
                for code in self.compiled(tuple(constants or ())):
                    exec(code, run.variables)
            except StopFile:
                pass
            except SystemExit as stop:
                if stop.code:
                    raise
            except Exception as error:
                if not survives(error):
                    raise
            yield run

    def compiled(self, constants: tuple[str, ...]) -> Sequence[CodeType]:
        """Return the code of each cell, with these constants read from `__constants__`."""
        if not constants:
            return self.file.codes
        return [compile(t, n, "exec", dont_inherit=True) for n, t in self.trees(constants).items()]

    def trees(self, constants: tuple[str, ...]) -> dict[str, ast.Module]:
        return with_constants(self.file, constants)

    # Trial runs, before the verification

    def trial_run(self, data: MarketData) -> None:
        """Run the file once, so that the data which it asks for can be seen."""
        self.decide(data, self.settings, END_OF_TIME)

    def study(self, data: MarketData) -> dict[str, Any]:
        """Learn what later calls need to know, as plain data. This may run in a worker."""
        return {}

    def studied(self, notes: Mapping[str, Any], data: MarketData) -> Self:
        """Return the subject that knows what `study` returned, or the "problem" that stopped it."""
        return self

    def observe(self, bar_table: BarTable, until: int) -> Output:
        if self.survey is None:
            return super().observe(bar_table, until)
        runs: list[FileRun] = []
        notes: dict[str, Any] = {}
        try:
            step = getattr(replace(self, survey=None, runs=runs), self.survey)
            notes |= step(MarketData.of_bar_table(bar_table)) or {}
        except USER_FAULTS as error:
            is_ours = isinstance(error, UsageError)
            lacking = "".join(f"\nBefore that, {part}." for run in runs[-1:] for part in run.unrun)
            notes["problem"] = (
                str(error) if is_ours else f"it stops with {Crash.of(error)}{lacking}"
            )
        feeds = [run.feed for run in runs[:1]]
        for name in ASKED:
            notes[name] = [each for feed in feeds for each in getattr(feed, name)]
        return Output(bar_table.timeline[:0], {}, notes=notes)

    def settled(self, data: MarketData, probing: ProbeSettings) -> Self:
        with Runner(self, data.bar_table, replace(probing, jobs=1)) as runner:
            survey = Survey(runner, self.source, 0 if VARIANTS in self.source.params else None)
            recorded = self.options.get("adapter", {}).get("shapes")
            shapes, invented = Shapes.of(recorded) if recorded else Shapes(), list[str]()
            if isinstance(self.source, FileSource):
                found, invented = survey.shapes(shapes)
                shapes = shapes if recorded else found  # a recheck may have more files at hand
            subject = replace(self, shapes=shapes)
            subject = subject.studied(survey.notes("study", shapes=shapes), data)
            changes = {n: v for n, v in vars(subject).items() if v is not getattr(self, n)}
            is_harmless = invented and survey.ignores_invented(changes, shapes)
        return replace(subject, harmless=invented if is_harmless else ())

    @property
    def terms(self) -> dict[str, Any]:
        return {"shapes": plain(asdict(self.shapes)), "harmless": list(self.harmless)}

    def with_terms(self, terms: Mapping[str, Any]) -> Self:
        return replace(self, shapes=Shapes.of(terms["shapes"]), harmless=terms["harmless"])

    @property
    def notes(self) -> tuple[str, ...]:
        names = ", ".join(self.harmless)
        note = f"It also asks for {names}, which got invented prices. No decision moved with them."
        return (note,) * bool(names)

    # Naming it

    def describe(self, bar_table: BarTable) -> Description:
        if not isinstance(self.source, FileSource):
            return super().describe(bar_table)
        with self.file.module():
            functions = [FunctionType(code, {}) for code in self.file.codes]
            found = Description.of(functions, self.params, len(bar_table.timeline))
        return replace(found, identity=self.identity())

    def identity(self) -> dict[str, Any]:
        """Name the code for a certificate, without running it. Comments do not count."""
        if not isinstance(self.source, FileSource):
            return super().identity()
        return describe_strategy(self._texts, self.params, self.rebalance)

    def identify(self) -> tuple[str, str]:
        if not isinstance(self.source, FileSource):
            return super().identify()
        chosen = [self.options.get(name) for name in ("position", "returns")]
        key = digest([self._texts, sorted(self.params.items()), self.rebalance, chosen])
        return key, key

    @property
    def _texts(self) -> list[str]:
        trees = [*self.file.parsed().values(), *self.file.imported_trees]
        return [unparsed(statement) for tree in trees for statement in tree.body]


class _Discarded(io.TextIOWrapper):
    """Takes what a script prints. Scripts call `reconfigure` and `buffer` on it too."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO(), "utf-8", "replace")


def with_constants(file: FileSource, constants: Iterable[str]) -> dict[str, ast.Module]:
    """Return the file's syntax trees, with these constants read from `__constants__`."""
    trees, waiting = file.parsed(), set(constants)
    for target, statement in _assignments(trees.values()):
        if target in waiting:
            waiting.remove(target)
            value = ast.parse(f"__constants__[{target!r}]", mode="eval").body
            for node in ast.walk(value):
                ast.copy_location(node, statement)
            statement.value = value
    if waiting:
        raise UsageError(
            f"{file.name} has no top-level line `{min(waiting)} = ...` for that parameter to "
            "replace. Check the name, or move the value to such a line."
        )
    return trees


def _assignments(trees: Iterable[ast.Module]) -> Iterator[tuple[str, Any]]:
    """Yield each `name = value` at the top level, or under a top-level `if`."""
    for tree in trees:
        for outer in tree.body:
            for statement in outer.body if isinstance(outer, ast.If) else [outer]:
                match statement:
                    case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                        yield name, statement
