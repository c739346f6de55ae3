"""Run a script with its assignments recorded, and collect its series."""

import ast
import builtins
import contextlib
import functools
from collections.abc import Collection, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from backtester import MarketData
from backtester.data.bar_table import Floats
from verify.subjects.adapters.script.choosing import equity_of
from verify.subjects.adapters.script.matching import (
    PricePanel,
    Reading,
)
from verify.subjects.adapters.script.variables import (
    LOG,
    TOP,
    Aligner,
    Instrumenter,
    Variable,
    VariableLog,
)
from verify.subjects.adapters.whole_file import Frames, WholeFileSubject
from verify.subjects.adapters.whole_file.layout import TIME
from verify.subjects.adapters.whole_file.subject import FileRun, with_constants
from verify.subjects.crash import USER_FAULTS
from verify.subjects.loading import FileSource


class InstrumentedScript(WholeFileSubject):
    """A script whose variables can be read after it has run."""

    def compiled(self, constants: tuple[str, ...]) -> Sequence[CodeType]:
        return _instrumented(self.file, constants)

    def collected(
        self, frames: Frames, wanted: Collection[Variable] | None, period: str | None
    ) -> tuple[dict[Variable, tuple[int, Floats]], FileRun]:
        log, own, real = VariableLog(wanted), self.file.imported, SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            text = own.get(Path(loader.path))
            return _instrumented_module(text, loader.path) if text else real(loader, name)

        patches = [(builtins, LOG, log), (SourceFileLoader, "get_code", get_code)]
        with self.running(frames, patches, constants=self.params) as run:
            log.note(TOP, run.variables)
            symbols = {symbol: at for at, symbol in enumerate(frames)}
            columns = symbols | {name: symbols[s] for name, s in run.feed.symbols.items()}
            layouts = filter(None, self.shapes.layouts.values())
            formats = [c[1] for each in layouts for c in each.cells if c[0] == TIME and "%" in c[1]]
            aligner = Aligner(PricePanel(frames, period).index, columns, formats, period)
            return {v: (count, values) for v, count, values in log.series(aligner)}, run

    def values(self, frames: Frames, reading: Reading) -> tuple[Floats, Floats | None, FileRun]:
        """Run it, and return its position and its profit."""
        wanted = [reading.position, *filter(None, [reading.returns])]
        collected, run = self.collected(frames, wanted, reading.period)

        def values(variable: Variable | None) -> Floats | None:
            own = [
                (v, *found) for v, found in collected.items() if variable and v[:2] == variable[:2]
            ]
            chosen = (s for v, n, s in own if variable and v.version == variable.version % n)
            return next(chosen, None)

        if (position := values(reading.position)) is None:
            raise LookupError(f"it leaves no {reading.position} on these bars")
        profit = values(reading.returns)
        if reading.is_cash and profit is not None:
            profit = equity_of(profit, position, PricePanel(frames))
        return position, profit, run

    def rerun(self, reading: Reading, frames: Frames) -> tuple[Floats, Floats | None] | None:
        with contextlib.suppress(*USER_FAULTS):
            return self.values(frames, reading)[:2]
        return None

    def trial_run(self, data: MarketData) -> None:
        with self.running(
            data, [(builtins, LOG, VariableLog([Variable("")]))], constants=self.params
        ):
            pass


@functools.lru_cache(maxsize=8)
def _instrumented(file: FileSource, constants: tuple[str, ...]) -> list[CodeType]:
    return [_compiled(tree, name) for name, tree in with_constants(file, constants).items()]


@functools.lru_cache(maxsize=64)
def _instrumented_module(text: str, filename: str) -> CodeType:
    return _compiled(ast.parse(text), filename)


def _compiled(tree: ast.Module, filename: str) -> CodeType:
    return compile(Instrumenter(filename).visit(tree), filename, "exec", dont_inherit=True)
