"""Get a fresh copy of the user's code for every call, from a file or from memory."""

import ast
import contextlib
import importlib.util
import inspect
import linecache
import math
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from backtester.core.errors import UsageError
from backtester.isolation.lock import process_lock
from backtester.isolation.origin import is_user_module
from backtester.isolation.snapshot import Snapshot, SnapshotError, add_spec, swapped_modules
from backtester.results.result import name_of
from verify.identity.documents import is_agent
from verify.identity.source_text import NOT_PYTHON
from verify.inspection.lint.cells import parse, read_cells
from verify.subjects.crash import Crash

KINDS = """
These kinds of file are recognised:
- a pandas script or notebook that gets its prices from read_csv and its kin, yfinance or
  pandas-datareader;
- a strategy for backtesting.py, freqtrade, vectorbt or backtrader;
- a class with on_market_event(event, data);
- a trading agent, as agent = backtester.Agent(decide), which verify_agent judges;
- one function, which gives the fraction of equity to hold after each row's close:

    def signal(df):
        return df["close"] > df["close"].rolling(50).mean()"""


class LoadError(UsageError):
    """A strategy's file cannot be read or run, or lacks the function or class asked for."""


class Source(Protocol):
    """Where the user's code comes from."""

    name: str
    stale: str | None  # if the code cannot be copied, why not; its calls then share their state
    params: Mapping[str, Any]

    def fresh(self) -> contextlib.AbstractContextManager[tuple[Any, Mapping[str, Any]]]:
        """Give a new copy of the function, class or instance, and of its parameters."""
        ...

    def files(self) -> list[Path]:
        """Return the files that the code needs on disk, found without running it."""
        ...


def source_of(code: object, params: Mapping[str, Any]) -> Source:
    """Return the Source of "file.py", "file.py:name", or a function, class or instance."""
    if isinstance(code, str | os.PathLike):
        return FileSource(os.fspath(code), params)
    # Copied together, so that an enum among the parameters is still the one that the code knows.
    return MemorySource(Snapshot.take((code, params)), name_of(code), code, params)


class MemorySource:
    """Copies code from a snapshot for each call, or gives the original if that fails."""

    def __init__(
        self, snapshot: Snapshot[Any], name: str, original: object, params: Mapping[str, Any]
    ) -> None:
        self.name, self.params, self._snapshot = name, params, snapshot
        self.stale: str | None = None
        try:
            snapshot.restore()
        except SnapshotError as error:
            self.stale, self._original = str(error), original

    @contextlib.contextmanager
    def fresh(self) -> Iterator[tuple[Any, Mapping[str, Any]]]:
        if self.stale:
            with process_lock.nested():
                yield self._original, self.params
            return
        with self._snapshot.restored() as copy, process_lock.nested():
            # The engine's snapshot is of the strategy alone, which may be a named tuple.
            yield copy if type(copy) is tuple else (copy, {})

    def files(self) -> list[Path]:
        return []


class FileSource:
    """Reads a script or a notebook once, then runs that text again for each call.

    `texts` has the script, or each cell, under the file name that tracebacks show.
    """

    def __init__(self, spec: str, params: Mapping[str, Any]) -> None:
        self.params = params
        self._frozen_params = _frozen(params)
        self.stale = _why_shared(params) if self._frozen_params.problem else None
        head, _, tail = spec.rpartition(":")
        file, self.attribute = (head, tail) if head and tail.isidentifier() else (spec, "")
        self.path = Path(file).expanduser().resolve()
        # Inside a package, imports may also start from the folder that holds the package.
        outside = next(f for f in self.path.parents if not (f / "__init__.py").is_file())
        self._package = ".".join(self.path.parent.relative_to(outside).parts)
        self._roots = list(dict.fromkeys([self.path.parent, outside]))
        self.name = self.path.name + (f":{self.attribute}" if self.attribute else "")
        self.texts: dict[str, str] = {}
        self.skipped: list[str] = []  # the magics that would have run other code
        try:
            self._read()
            with warnings.catch_warnings(action="ignore"):
                self.codes = [
                    compile(t, n, "exec", dont_inherit=True) for n, t in self.texts.items()
                ]
        except OSError as error:
            raise LoadError(
                f"Cannot read {file}: {error.strerror}. Give file.py or file.py:name."
            ) from None
        except NOT_PYTHON as error:
            raise LoadError(f"{file} is not valid Python: {error}.") from None
        # The texts of the user's own modules that it imports, directly or not, by path.
        self.imported = self._find_imported()

    def _read(self) -> None:
        if self.path.suffix.lower() != ".ipynb":
            self.texts[str(self.path)] = importlib.util.decode_source(self.path.read_bytes())
            return
        for cell in read_cells(self.path):
            name = f"{self.path}, cell {cell.number}"
            try:
                self.texts[name] = parse(cell.lines)[1]
            except SyntaxError as error:
                raise SyntaxError(
                    f"{error.msg} (cell {cell.number}, line {error.lineno})"
                ) from None
            runs = (line.strip() for line in cell.lines if line.lstrip().startswith("%run "))
            self.skipped += [f"its magic `{line}` is not run" for line in runs]

    def parsed(self) -> dict[str, ast.Module]:
        """Return a new syntax tree of each text, which the caller may change."""
        return {name: _tree(text) for name, text in self.texts.items()}

    @property
    def imported_trees(self) -> list[ast.Module]:
        """The syntax trees of the user's own modules that it imports, directly or not."""
        return list(map(_tree, self.imported.values()))

    @cached_property
    def imports(self) -> frozenset[str]:
        """The top-level packages that it, or a module of the user's that it imports, imports."""
        names = [a.name for n in self._nodes() if isinstance(n, ast.Import) for a in n.names]
        names += [n.module or "" for n in self._nodes() if isinstance(n, ast.ImportFrom)]
        return frozenset(name.partition(".")[0] for name in names)

    @cached_property
    def names(self) -> frozenset[str]:
        """The variables and attributes that it mentions."""
        found = (n for n in self._nodes() if isinstance(n, ast.Name | ast.Attribute))
        return frozenset(n.id if isinstance(n, ast.Name) else n.attr for n in found)

    @cached_property
    def words(self) -> tuple[str, ...]:
        """Its short strings and the attributes it reads, such as `df.Close`, strings first."""
        nodes = list(self._nodes())
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        found = [
            n for n in nodes if isinstance(n, ast.Constant | ast.Attribute) and n not in called
        ]
        found.sort(key=lambda node: isinstance(node, ast.Attribute))
        names = (n.value if isinstance(n, ast.Constant) else n.attr for n in found)
        return tuple(dict.fromkeys(n for n in names if isinstance(n, str) and 0 < len(n) < 200))

    def _nodes(self) -> Iterator[ast.AST]:
        """Yield every node in the order of the source."""
        waiting: list[ast.AST] = [*self.parsed().values(), *self.imported_trees]
        waiting.reverse()
        while waiting:
            yield (node := waiting.pop())
            waiting += list(ast.iter_child_nodes(node))[::-1]

    @contextlib.contextmanager
    def fresh(self) -> Iterator[tuple[Any, Mapping[str, Any]]]:
        was_imported = self._is_imported
        with self.module() as module:
            try:
                for code in self.codes:
                    exec(code, vars(module))
            except Exception as error:
                raise LoadError(f"{self.name} fails to load: {Crash.of(error)}") from error
            if not was_imported:
                _send_by_value(module)
            params = self.params if self.stale else self._frozen_params.restore()
            yield self._pick(vars(module)), params

    @contextlib.contextmanager
    def module(self, name: str | None = None) -> Iterator[ModuleType]:
        """Yield an empty module to run `codes` in, with the modules beside the file importable."""
        with process_lock, process_lock.nested():
            stem, imported = self.path.stem, self._is_imported
            # Use the file's own name if it is free, or numba would cache code under the wrong one.
            own = f"{self._package}.{stem}".removeprefix(".")
            is_free = own not in sys.modules and own not in sys.stdlib_module_names
            usual = stem if imported else own if is_free else f"probation_subject_{stem}"
            module = ModuleType(name or usual)
            module.__package__, module.__file__ = self._package, str(self.path)
            add_spec(module)
            for filename, text in self.texts.items():
                linecache.cache[filename] = (0, None, text.splitlines(keepends=True), filename)
            try:
                with self._own_imports(module):
                    yield module
            finally:
                for filename in self.texts:
                    linecache.cache.pop(filename, None)

    @property
    def _is_imported(self) -> bool:
        return getattr(sys.modules.get(self.path.stem), "__file__", None) == str(self.path)

    def files(self) -> list[Path]:
        return [self.path, *self.imported]

    def _find_imported(self) -> dict[Path, str]:
        found, texts = [self.path], {self.path: "\n".join(self.texts.values())}
        for file in found:
            nodes = list(ast.walk(_tree(texts[file])))
            near = [f for root in self._roots for f in _imported_files(nodes, file, root)]
            near += [file.parent / "__init__.py"] if self._package else []
            for new in (f for f in dict.fromkeys(near) if f not in found and f.is_file()):
                found.append(new)
                texts[new] = ""
                with contextlib.suppress(OSError, *NOT_PYTHON):
                    texts[new] = importlib.util.decode_source(new.read_bytes())
        return {file: texts[file] for file in found[1:]}

    @contextlib.contextmanager
    def _own_imports(self, module: ModuleType) -> Iterator[None]:
        """Import the modules beside the file anew, and forget them and their state afterwards."""
        search_path = list(sys.path)
        sys.path[:0] = map(str, self._roots)
        try:
            with swapped_modules({**dict.fromkeys(self._neighbours), module.__name__: module}):
                yield
        finally:
            sys.path[:] = search_path

    @cached_property
    def _neighbours(self) -> list[str]:
        """The modules beside the file that the user had imported before the first call."""
        loaded = list(sys.modules.items())
        return [name for root in self._roots for name, m in loaded if _is_neighbour(m, root)]

    def _pick(self, namespace: dict[str, Any]) -> Any:
        own = {
            name: value
            for name, value in namespace.items()
            if getattr(value, "__module__", None) == namespace["__name__"] and callable(value)
        }
        choices = f"Name one as {self.path.name}:name. It defines: {', '.join(own) or 'nothing'}."
        if self.attribute:
            if self.attribute not in namespace:
                raise LoadError(f"{self.path.name} has no {self.attribute!r}. {choices}")
            return namespace[self.attribute]
        signal = namespace.get("signal")
        if callable(signal) and getattr(signal, "__module__", None) not in sys.stdlib_module_names:
            return namespace["signal"]
        classes = {c for c in own.values() if inspect.isclass(c) and hasattr(c, "on_market_event")}
        if len(classes) == 1:
            return classes.pop()
        agents = {id(value): value for value in namespace.values() if is_agent(value)}
        if len(agents) == 1 and not classes:
            return agents.popitem()[1]
        raise LoadError(
            f"{self.path.name} has no signal function, and {len(classes)} classes with "
            f"on_market_event. {choices}" + KINDS * (not classes)
        )


def _frozen(params: Mapping[str, Any]) -> Snapshot[Mapping[str, Any]]:
    """Importable classes go by name, so that they resolve in the freshly imported modules."""
    return Snapshot.take(dict(params), math.inf, by_name=True)


def _why_shared(params: Mapping[str, Any]) -> str:
    problems = {name: _frozen({name: value}).problem for name, value in params.items()}
    causes = "; ".join(f"{name}: {problem}" for name, problem in problems.items() if problem)
    return f"its parameters could not be copied ({causes}), so create that object in the code"


def _send_by_value(module: ModuleType) -> None:
    """A process pool's workers could not import a module that exists only here."""
    for name in ("cloudpickle", "joblib.externals.cloudpickle"):
        if name in sys.modules:
            sys.modules[name].register_pickle_by_value(module)


def _tree(text: str) -> ast.Module:
    """A module that does not parse is empty here, and raises its own error if it is imported."""
    with contextlib.suppress(*NOT_PYTHON), warnings.catch_warnings(action="ignore"):
        return ast.parse(text)
    return ast.Module([], [])


def _imported_files(nodes: list[ast.AST], file: Path, root: Path) -> Iterator[Path]:
    for node in nodes:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = getattr(node, "level", 0), getattr(node, "module", None)
        for alias in node.names:
            path = file.parents[min(level, len(file.parents)) - 1] if level else root
            for part in filter(None, f"{package or ''}.{alias.name}".split(".")):
                path /= part
                yield from filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py"))


def _is_neighbour(module: object, folder: Path) -> bool:
    """Whether the module can be imported again from the folder, under the same name."""
    namespace = getattr(module, "__dict__", {})
    top = str(namespace.get("__name__")).partition(".")[0]
    return (
        str(namespace.get("__file__")).startswith(f"{folder}{os.sep}{top}")
        and isinstance(module, ModuleType)
        and is_user_module(module)
    )
