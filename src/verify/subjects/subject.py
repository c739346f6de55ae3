"""A subject is user code under test, behind the few methods that the verifier calls.

Any `Subject` can be probed for look-ahead. A `TradingSubject` also gets a verdict.
"""

import contextlib
import dis
import itertools
import linecache
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar, Protocol, Self

from backtester import MarketData
from backtester.data.bar_table import BarTable
from backtester.isolation.origin import is_user_module
from backtester.isolation.reach import constants, nested_code, reached_globals
from backtester.settings import Settings
from backtester.strategies.prepare import Headers
from backtester.strategies.signal import Rebalance
from verify.identity.code_key import code_key
from verify.identity.documents import describe_strategy
from verify.identity.hashes import digest, user_functions
from verify.inspection.held import Held, find_held
from verify.inspection.lint import Hint, lint_source
from verify.subjects.channels import decision_output
from verify.subjects.decisions import Decisions
from verify.subjects.loading import Source
from verify.subjects.options import ProbeSettings
from verify.subjects.output import Output

STASHING = {"setattr", "vars", "__dict__", "modules", "builtins"}
INTROSPECTION = {
    *("get_objects", "get_referents", "get_referrers", "_getframe", "f_back", "f_locals"),
    *("f_globals", "__main__", "__self__", "__closure__", "__subclasses__"),
}
ADAPTER_OPTIONS = ("position", "returns", "adapter")  # the last: a certificate's `terms`
VARIANTS = "the variants"  # the parameter under which a search's parameter sets go with the code


@dataclass(frozen=True)
class Description:
    """What is learnt about the code by inspecting it, before it is first called."""

    identity: Mapping[str, Any]  # how a certificate names it
    held: tuple[Held, ...] = ()  # the tables and fitted models that it already holds
    hints: tuple[Hint, ...] = ()  # the lines that the lint suspects
    names: frozenset[str] = frozenset()  # the functions and attributes that it mentions
    may_stash: bool = False  # it may keep values on a library, where they outlive a fresh copy
    numbers: tuple[int, ...] = ()  # its integer constants, which may be window lengths
    code_key: str | None = None  # a hash of the code that ignores its name and parameters
    introspects: str | None = None  # the first line that reaches into the interpreter
    reach: int | None = None  # the most bars back or ahead that it can read, if that is known

    @classmethod
    def of(
        cls,
        code: object,
        params: Mapping[str, Any],
        rows: int,
        rebalance: object = None,
        build: Callable[[], object] | None = None,
    ) -> "Description":
        """Inspect code that will be given a table of `rows` rows.

        For a class, `build` makes an instance, so that data which `__init__` loads is found too.
        """
        identity = describe_strategy(code, params, rebalance)
        functions = user_functions([code, params])
        parts = [part for f in functions for part in nested_code(f.__code__)]
        lines: dict[str, set[int]] = {}
        for part in parts:
            spanned = [line for _, _, line in part.co_lines() if line] or [1]  # an empty cell
            lines.setdefault(part.co_filename, set()).update(range(min(spanned), max(spanned) + 1))
        hints = [
            hint
            for file, reached in lines.items()
            for hint in lint_source("".join(linecache.getlines(file)), file)
            if hint.line in reached
        ]
        names = frozenset(name for part in parts for name in part.co_names)
        may_stash = bool(names & STASHING) or any(map(_assigns_to_library, functions))
        given = [*params.values(), *(value for f in functions for value in constants(f.__code__))]
        for function in functions:
            given += [*reached_globals(function).values(), *(function.__defaults__ or ())]
        numbers = tuple(sorted({n for n in given if type(n) is int and 1 < n < rows}))
        holder = build() if build else code
        roots = {getattr(holder, "__name__", "self"): holder, "params": dict(params)}
        held = find_held(roots, rows)
        found = tuple(held), tuple(hints), names, may_stash, numbers
        return cls(identity, *found, code_key(code), _introspection(parts))


def _introspection(parts: Iterable[CodeType]) -> str | None:
    for part in parts:
        words = {*part.co_names, *(c for c in part.co_consts if type(c) is str)}
        for step in dis.get_instructions(part) if words & INTROSPECTION else ():
            if type(step.argval) is str and step.argval in INTROSPECTION and step.positions:
                return f"{Path(part.co_filename).name}, line {step.positions.lineno}"
    return None


def _assigns_to_library(function: FunctionType) -> bool:
    for code in nested_code(function.__code__):
        for load, store in itertools.pairwise(dis.get_instructions(code)):
            if (load.opname, store.opname) == ("LOAD_GLOBAL", "STORE_ATTR"):
                owner = function.__globals__.get(load.argval)
                if isinstance(owner, ModuleType) and not is_user_module(owner):
                    return True
    return False


class Subject(Protocol):
    """Anything that maps a table to values per bar. It may be sent to another process."""

    @property
    def source(self) -> Source: ...

    def describe(self, bar_table: BarTable) -> Description:
        """Raise UsageError if the code is not of this kind, or cannot take its parameters."""
        ...

    def observe(self, bar_table: BarTable, until: int) -> Output:
        """Run a fresh copy. Only the values up to `until` will be looked at."""
        ...


class TableEdit(Protocol):
    """A change to the bars or the settings for one rerun. It may be sent to a worker."""

    def apply(self, data: MarketData, settings: Settings) -> tuple[MarketData, Settings]: ...


@dataclass(frozen=True)
class TradingSubject:
    """The base of every adapter for code that trades.

    An adapter implements `accepts` and `decide`, and is listed in adapters/registry.py. Probes,
    reruns on edited tables, shuffles and grid searches all call `decide` with other bars,
    settings or parameters, so the adapter need not know about them.
    """

    source: Source
    rebalance: Rebalance
    settings: Settings
    headers: Headers  # the columns of the user's file, for the error about a missing one
    # `Runner.varied` replaces these for a single call.
    variant: int | None = None  # a position in the source's VARIANTS
    overrides: Mapping[str, Any] = field(default_factory=dict)  # of parameters, such as a seed
    edit: TableEdit | None = None
    model_files: tuple[Path, ...] = ()  # which the code may read
    options: Mapping[str, Any] = field(default_factory=dict)  # of ADAPTER_OPTIONS

    can_be_edited: ClassVar[bool] = True  # it can decide on other bars than the real ones

    @classmethod
    def accepts(cls, source: Source) -> bool:
        """Whether the code is of this kind. This is not sandboxed: read a file, never run it."""
        raise NotImplementedError

    def decide(self, data: MarketData, settings: Settings, until: int) -> Decisions:
        """Run the code from `loaded` on these bars, and return what it decided.

        Give the code all of `data`, since a probe finds a leak by changing the later bars.
        Decisions after the time `until` are ignored, so a bar-by-bar run may stop there.
        """
        raise NotImplementedError

    @contextlib.contextmanager
    def loaded(self) -> Iterator[tuple[Any, Mapping[str, Any]]]:
        """Yield a fresh copy of the code, and its parameters for this call."""
        with self.source.fresh() as (code, params):
            params = params if self.variant is None else params[VARIANTS][self.variant]
            yield code, {**params, **self.overrides}

    def describe(self, bar_table: BarTable) -> Description:
        with self.loaded() as (code, params):
            return Description.of(code, params, len(bar_table.timeline), self.rebalance)

    def settled(self, data: MarketData, probing: ProbeSettings) -> Self:
        """Return the subject once it has learnt, from trial runs, how its code is to be read."""
        return self

    @property
    def terms(self) -> dict[str, Any]:
        """What `settled` learnt, as JSON for the certificate."""
        return {}

    def with_terms(self, terms: Mapping[str, Any]) -> Self:
        """Return the subject as it was certified, with no trial runs."""
        return self

    @property
    def notes(self) -> tuple[str, ...]:
        """What the report should say of those terms."""
        return ()

    def identity(self) -> dict[str, Any]:
        """Return the code's hashes and parameters, as its certificate has them."""
        with self.loaded() as (code, params):
            return describe_strategy(code, params, self.rebalance)

    def identify(self) -> tuple[str, str]:
        """Return the keys under which this trial is counted: by its source, and by its bytecode."""
        with self.loaded() as (code, params):
            return digest([code, params]), digest([code, params], compiled=True)

    def observe(self, bar_table: BarTable, until: int) -> Output:
        real, edit = MarketData.of_bar_table(bar_table), self.edit
        data, settings = edit.apply(real, self.settings) if edit else (real, self.settings)
        decisions = self.moved_to(data, real).decide(data, settings, until)
        return decision_output(decisions, data, settings.first_bar(data), until)

    def moved_to(self, edited: MarketData, real: MarketData) -> Self:
        """Return the subject for edited bars. Override it to move times that the subject keeps."""
        return self

    @property
    def as_deployed(self) -> dict[str, Any]:
        """The fields to replace so that only the variant that will trade live is run."""
        return {}
