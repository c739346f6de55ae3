"""Find the data and fitted models that code holds before it is first called.

No probe can see them: a table worked out earlier from all the bars agrees on every prefix.
Nothing here runs user code, so objects are read through their built-in types alone.
"""

import array
import builtins
import contextlib
import functools
import gc
import io
import math
import re
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from types import (
    CodeType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any

import numpy as np
import pandas as pd

from backtester import Engine, MarketData, Result
from backtester.isolation.origin import is_user_defined, is_user_file, is_user_module
from backtester.isolation.reach import nested_code, operands, reached_globals

MIN_LONG, MAX_LONG = 50, 250  # "long" is half as many values as there are bars, within these
MAX_LABELS = 1_000  # entries in a list of symbols, or in a map from them
MAX_FIELDS = 8  # values that may go with each symbol
MAX_SCALAR = 128  # characters or bits: room for a path, a hash or a seed
MIN_DATES = 3  # keys that make a dict a table by another name
MAX_DEPTH = 100
MAX_SCANNED = 100_000  # items whose first fields are searched for a time
MAX_ALIKE = 3  # findings of one kind that are named within one container

_SEQUENCES = (list, tuple, set, frozenset, deque)
_NUMBERS = (int, float, complex, Decimal, np.number, np.bool_)
_DATE = re.compile(r"(19|20)\d\d([-/.]?)(0\d|1[0-2])\2[0-3]\d([T ]\d\d:\d\d\S*)?|\d{4}-[01]\d")
_NUMBER = re.compile(r"[-+]?\d+\.?\d*(?:e[-+]?\d+)?")
# Objects from these hold settings and calendars, or lead to the whole interpreter.
_INERT = re.compile(
    r"(logging|loguru|structlog|re|_?random|numpy\.random|typing|_?abc|os|pathlib|threading|rich"
    r"|asyncio|concurrent|multiprocessing|_?frozen_importlib\w*|zoneinfo|pytz|dateutil|calendar"
    r"|holidays|exchange_calendars|pandas_market_calendars|pandas\.(tseries|_libs\.tslibs)"
    r"|scipy\.stats\._\w*distn\w*)(\.|$)"
)
# The rest are matched against "package.Class" for a class and its bases, so none is imported.
_MODELS = re.compile(
    r"(statsmodels|arch)\.\w*Results?(Wrapper)?|statsmodels\.StepFunction|(xgboost|lightgbm)\.Booster"
    r"|numpy\.(poly1d|ABCPolyBase)|scipy\.(gaussian_kde|LinregressResult|rv_histogram)"
    r"|onnxruntime\.InferenceSession"
)
_MODELS_ONCE_SET = {
    "torch.Module": "_parameters",
    "keras.Layer": "built",
    "catboost.CatBoost": "_n_features_in",
}
_ESTIMATORS = {"sklearn.BaseEstimator", "xgboost.XGBModel", "lightgbm.LGBMModel", "torch.Module"}
_TABLES = {"pyarrow.Table", "pyarrow.RecordBatch", "polars.DataFrame"}
_ARRAYS = {"pyarrow.Array", "pyarrow.ChunkedArray", "polars.Series", "pandas.ExtensionArray"}
_TENSORS = {"torch.Tensor", "tensorflow.Tensor", "jax.Array", "scipy._spbase", "xarray.DataArray"}
_SOURCES = {
    *("pyarrow.Dataset", "pyarrow.RecordBatchReader", "pyarrow.NativeFile", "polars.LazyFrame"),
    *("sqlite3.Connection", "h5py.HLObject", "pandas.HDFStore", "pyarrow.ParquetFile"),
}


@dataclass(frozen=True)
class Held:
    name: str  # how the code gets at it, such as "signal: global AHEAD"
    kind: str  # "table", "array", "container" or "model"
    size: int  # rows or items; 0 for a model
    description: str
    last_time: str | None = None  # ISO text, for what is indexed by time


def find_held(roots: Mapping[str, object], rows: int) -> list[Held]:
    """What can be reached from the roots, in code that is about to be run on `rows` bars."""
    search = _Search(long=min(max(rows // 2, MIN_LONG), MAX_LONG))
    for name, root in roots.items():
        search.visit(name, root)
    search.follow_code()
    return search.found


class _Search:
    """A visit returns how many values it saw and did not report, so that small parts add up."""

    def __init__(self, long: int) -> None:
        self.found: list[Held] = []
        self._long, self._label = long, long / (MAX_LABELS + 1)
        self._seen: dict[int, object] = {}  # holds each object, so that no id is used again
        self._code: deque[tuple[str, Any]] = deque()
        self._namespaces: list[tuple[str, Any, set[str]]] = []  # with the names not yet followed
        self._mentioned: set[str] = set()
        self._depth = 0

    def follow_code(self) -> None:
        """New code may mention more of a module, and that may be more code."""
        while self._code:
            while self._code:
                name, thing = self._code.popleft()
                if _is(thing, FunctionType):
                    self._function(name, thing)
                elif _is(thing, type) and is_user_defined(thing):
                    self._class(name, thing)
                else:
                    self._namespaces.append((name, thing, set(_attributes(thing))))
            for name, owner, unfollowed in self._namespaces:
                for attribute in sorted(unfollowed & self._mentioned):
                    unfollowed.remove(attribute)
                    self._member(name, owner, attribute)

    def visit(self, name: str, thing: Any) -> float:
        if thing is None or _is_scalar(thing):
            return self._scalar(name, thing)
        if id(thing) in self._seen:
            return 0
        self._seen[id(thing)] = thing
        if _is(thing, FunctionType, type, ModuleType):
            self._code.append((name, thing))
            return 0
        if self._depth == MAX_DEPTH:
            return self._report(name, "container", MAX_DEPTH, "a long chain of objects")
        self._depth += 1
        try:
            return self._object(name, thing)
        finally:
            self._depth -= 1

    def _report(self, name: str, kind: str, size: int, what: str, last: str | None = None) -> int:
        self.found.append(Held(name, kind, size, what, last))
        return 0

    def _report_sized(
        self, name: str, kind: str, thing: object, size: int, last: str | None = None
    ) -> int:
        unit = ("row" if kind == "table" else "item") + "s" * (size != 1)
        return self._report(name, kind, size, f"{_a(thing)} of {size:,} {unit}", last)

    # Code

    def _function(self, name: str, function: FunctionType) -> None:
        code = function.__code__
        own = is_user_file(code.co_filename)
        prefix = f"{function.__name__}: " if own and ": " in name else f"{name}: "
        enclosed = _enclosed(function)
        for variable, value in enclosed.items():
            self.visit(f"{prefix}closure variable {variable}", value)
        for attribute, value in vars(function).items():
            self.visit(name if attribute == "__wrapped__" else f"{name}.{attribute}", value)
        if not own:
            return
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        for argument, value in (defaults | (function.__kwdefaults__ or {})).items():
            self.visit(f"{prefix}default argument {argument}", value)
        mentioned = _mentions(code)
        self._mentioned |= mentioned
        reached = reached_globals(function)
        for variable in sorted(operands(code, "LOAD_GLOBAL") - function.__globals__.keys()):
            reached[variable] = vars(builtins).get(variable)
        for variable, value in reached.items():
            self.visit(f"{prefix}global {variable}", value)
        modules = _imported(function, mentioned)
        for module in modules:
            self.visit(name, module)
        if mentioned & {"getattr", "vars", "__dict__"}:  # any attribute could be meant
            for module in (*modules, *reached.values(), *enclosed.values()):
                if _is(module, ModuleType) and is_user_module(module):
                    self._mentioned |= {key for key in vars(module) if key[:2] != "__"}
        self._literals(f"{prefix}literal", code, function.__doc__)

    def _literals(self, name: str, code: CodeType, docstring: object) -> None:
        constants = [c for part in nested_code(code) for c in part.co_consts if c is not docstring]
        loads = (self.visit(name, c) for c in constants if not _is(c, CodeType))
        if (values := round(sum(loads))) >= MAX_LONG:  # ordinary code has dozens of constants
            self._report(name, "container", values, f"{values:,} values written into the code")

    def _class(self, name: str, cls: type) -> None:
        for attribute, value in _attributes(cls).items():
            # Python, enums and dataclasses keep their own books under names like these.
            if not attribute[0] == attribute[-1] == "_" or _is(value, FunctionType):
                self.visit(f"{name}.{attribute}", value)
        for base in _bases(cls)[1:]:
            self.visit(name, base)

    def _member(self, name: str, owner: Any, attribute: str) -> None:
        """Of a module, or of a library's class, where only what was put there later counts."""
        value = _attributes(owner).get(attribute)
        if _is(owner, type):
            if _is(value, np.ndarray, pd.DataFrame, pd.Series):
                self.visit(f"{owner.__name__}.{attribute}", value)
        elif attribute[:2] != "__" and (
            is_user_module(owner) or _is(value, ModuleType, type) or attribute not in _ships(owner)
        ):
            self.visit(f"{vars(owner).get('__name__', name)}.{attribute}", value)

    # Data

    def _scalar(self, name: str, value: Any) -> float:
        if _is(value, str):
            size, values, unit = str.__len__(value), _values_in_text(value), "characters"
        elif _is(value, int) and int.bit_length(value) > MAX_SCALAR:
            size = int.bit_length(value)
            values, unit = size, "bits"
        else:
            return value is not None
        if values >= self._long:
            return self._report(name, "container", size, f"{_a(value)} of {size:,} {unit}")
        return values or self._label

    def _object(self, name: str, thing: Any) -> float:
        cls = type(thing)
        lineage, own = _lineage(cls), is_user_defined(cls)
        if own:
            self.visit(name, cls)
        if _is_fitted(thing, lineage):
            self._report(name, "model", 0, f"a fitted {cls.__name__.removesuffix('Wrapper')}")
            if not own:
                return 0
        if (values := self._data(name, thing, lineage)) is not None:
            return values + (self._parts(name, thing) if own else 0)
        if not own and _INERT.match(str(cls.__module__)):
            return 0
        start = len(self.found)
        values = self._parts(name, thing)
        parts = self.found[start:]
        if not own and lineage & _ESTIMATORS and any(part.kind == "model" for part in parts):
            self.found[start:] = [part for part in parts if part.kind != "model"]
            return self._report(name, "model", 0, f"a fitted {cls.__name__}")
        if values >= MAX_LONG:
            size = round(values)
            return self._report(name, "container", size, f"{_a(thing)} with {size:,} values")
        return values

    def _parts(self, name: str, thing: Any) -> float:
        if _is(thing, GeneratorType):
            self._literals(name, thing.gi_code, None)
        attributes = _attributes(thing)
        named = [(f"{name}.{key}", value) for key, value in attributes.items() if key[:2] != "__"]
        values = sum(self._labelled(path, value) for path, value in named)
        if _is(thing, dict, *_SEQUENCES) or _is_scalar(thing):
            return values
        # Methods, partials, properties, caches and iterators keep their contents out of sight.
        hidden = [
            part
            for part in gc.get_referents(thing)
            if not _is(part, ModuleType, CodeType)
            and not (_is(part, dict) and _is_namespace(part, attributes))
            and not any(part is value for value in attributes.values())
        ]
        if "__wrapped__" in attributes:
            hidden.append(attributes["__wrapped__"])
        return values + sum(self.visit(name, part) for part in hidden if not _is_label(part))

    def _labelled(self, name: str, value: Any) -> float:
        """A setting, or the few facts that go with a symbol, weigh no more than a label."""
        values = self.visit(name, value)
        return min(values, self._label) if _is_scalar(value) or _is_record(value) else values

    def _data(self, name: str, thing: Any, lineage: frozenset[str]) -> float | None:
        """None for what is not a table, an array or a container."""
        if _is(thing, MarketData, Result, Engine):
            data = thing.inputs.data if _is(thing, Result) else thing
            data = thing._run.data if _is(thing, Engine) else data
            return self._report_sized(name, "table", thing, len(data.index), _latest(data.index))
        if _is(thing, pd.DataFrame, pd.Series):
            self._seen[id(thing.index)] = thing.index  # it is no finding of its own
            return self._table(name, thing, pd.DataFrame(thing))
        if lineage & _TABLES:
            if len(thing) > MAX_LABELS:
                return self._report_sized(name, "table", thing, len(thing), _latest_in(thing))
            columns = thing.to_pydict() if _has(thing, "to_pydict") else thing.to_dict()
            return self._table(name, thing, pd.DataFrame({k: list(v) for k, v in columns.items()}))
        if _is(thing, np.ndarray, pd.Index, array.array) or lineage & _ARRAYS:
            return self._array(name, thing, np.asarray(thing))
        if _is(thing, bytes, bytearray, memoryview, io.BytesIO) or "mmap.mmap" in lineage:
            with contextlib.suppress(ValueError):  # closed
                raw = io.BytesIO.getvalue(thing) if _is(thing, io.BytesIO) else bytes(thing)
                if len(raw) > MAX_SCALAR:
                    return self._array(name, thing, np.frombuffer(raw, np.uint8))
            return 0
        if lineage & _TENSORS:
            size = math.prod(thing.shape)
            return self._report_sized(name, "array", thing, size) if size >= self._long else size
        if _is(thing, io.StringIO):
            return 0 if thing.closed else self.visit(name, io.StringIO.getvalue(thing))
        if lineage & _SOURCES or _is_open_for_reading(thing):
            return self._report(name, "container", 0, f"an open {type(thing).__name__}")
        if _is(thing, dict):
            return self._container(name, thing, [*dict.keys(thing)], [*dict.values(thing)])
        for base in _SEQUENCES:
            if _is(thing, base):
                return self._container(name, thing, None, list(base.__iter__(thing)))
        return None

    def _table(self, name: str, thing: object, frame: pd.DataFrame) -> float:
        rows, width = frame.shape
        if frame.empty or (frame.head().isna().all(axis=None) and frame.isna().all(axis=None)):
            return 0
        columns = [frame.iloc[:, at] for at in range(min(width, MAX_LABELS))]
        levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
        labelled = rows <= MAX_LABELS and any(map(_are_labels, (levels[0], columns[0])))
        axes = [*levels, frame.columns, *(() if labelled else columns)]
        last = next(filter(None, map(_latest, axes)), None)
        if last is None:
            if labelled and width <= MAX_FIELDS:
                cells = (cell for column in columns if column.dtype == object for cell in column)
                return rows * self._label + sum(
                    self.visit(name, c) for c in cells if not _is_scalar(c)
                )
            if all(_is_formula(column.to_numpy()) for column in columns):
                return 0
            if rows * width < self._long:
                return self._array(name, thing, frame.to_numpy())
        return self._report_sized(name, "table", thing, rows, last)

    def _array(self, name: str, thing: object, values: Any) -> float:
        if _is_formula(values):
            return 0
        if values.dtype.kind in "OUT" and values.size <= MAX_LABELS:
            return self._container(name, thing, None, values.ravel().tolist(), "array")
        size = values.size * len(values.dtype.names or "1")
        if size < self._long:
            return int(size)
        return self._report_sized(name, "array", thing, size, _latest(values.ravel()))

    def _container(
        self, name: str, thing: object, keys: Any, items: list[Any], kind: str = "container"
    ) -> float:
        size = len(items)
        heads = (
            list(map(_head, items if keys is None else keys)) if size <= MAX_SCANNED else keys or []
        )
        last = _latest(heads)
        if last and keys and size >= MIN_DATES:
            return self._report_sized(name, kind, thing, size, last)
        if _is_plain(items) and (keys is None or _is_plain(keys)):
            return 0
        if size > MAX_LABELS:
            return self._report_sized(name, kind, thing, size, last)
        start, labelled, values = len(self.found), _are_labels(heads), 0.0
        for at, item in enumerate(items):
            key = keys[at] if keys and type(keys[at]) in (str, int) else at
            path = f"{name}[{key!r}]"
            if labelled:
                values += self._labelled(path, item)
            else:
                inside = self.visit(path, item)
                values += max(inside, 1) if inside or _is_record(item) else 0
            if keys and not _is_label(keys[at]) and not _is(keys[at], *_NUMBERS):
                values += self.visit(f"a key of {name}", keys[at])
        self.found[start:] = _first_few(self.found[start:])
        if values < self._long:
            return values
        if size >= self._long:
            return self._report_sized(name, kind, thing, size, last)
        size = round(values)
        return self._report(name, kind, size, f"{_a(thing)} with {size:,} values", last)


def _first_few(found: list[Held]) -> list[Held]:
    """Of each kind, the ones that reach furthest in time."""
    ranked = sorted(found, key=lambda held: held.last_time or "", reverse=True)
    kinds = dict.fromkeys(held.kind for held in found)
    return [held for kind in kinds for held in [h for h in ranked if h.kind == kind][:MAX_ALIKE]]


# Looking at an object without running it


def _is(thing: object, *classes: type) -> bool:
    """`isinstance` would ask the object for its `__class__`."""
    return issubclass(type(thing), classes)


def _a(thing: object) -> str:
    name = "array" if type(thing) is np.ndarray else type(thing).__name__
    return f"{'an' if name[0] in 'AEIOaeio' else 'a'} {name}"


def _bases(cls: type) -> tuple[type, ...]:
    bases: tuple[type, ...] = type.__getattribute__(cls, "__mro__")
    return bases


def _lineage(cls: type) -> frozenset[str]:
    return frozenset(f"{str(c.__module__).partition('.')[0]}.{c.__name__}" for c in _bases(cls))


def _has(thing: object, method: str) -> bool:
    return any(method in vars(base) for base in _bases(type(thing)))


def _attributes(thing: Any) -> dict[str, Any]:
    """Those stored in its `__dict__` and slots."""
    if _is(thing, type):
        return dict(type.__getattribute__(thing, "__dict__"))
    found: dict[Any, Any] = {}
    for base in _bases(type(thing)):
        members = vars(base)
        if _is(members.get("__dict__"), GetSetDescriptorType, MemberDescriptorType):
            found |= members["__dict__"].__get__(thing)
        for name, slot in members.items() if "__slots__" in members else ():
            if _is(slot, MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # not yet assigned
                    found[name] = slot.__get__(thing)
    return {name: value for name, value in found.items() if type(name) is str and name}


def _is_namespace(part: dict[Any, Any], attributes: dict[str, Any]) -> bool:
    is_own = bool(attributes) and dict.keys(part) <= attributes.keys()
    return is_own or dict.__contains__(part, "__builtins__")


def _is_open_for_reading(thing: Any) -> bool:
    is_file = type(thing) in (io.TextIOWrapper, io.BufferedReader, io.FileIO)
    try:
        return is_file and thing.readable() and not thing.writable() and thing.fileno() > 2
    except (AttributeError, ValueError):  # closed, or not a file on disk
        return False


def _is_fitted(thing: object, lineage: frozenset[str]) -> bool:
    homes = (str(base.__module__) for base in _bases(type(thing)))
    if any(map(_MODELS.fullmatch, lineage)) or any("scipy.interpolate" in h for h in homes):
        return True
    is_estimator = "sklearn.BaseEstimator" in lineage or (
        _has(thing, "fit") and (_has(thing, "predict") or _has(thing, "transform"))
    )
    markers = [marker for cls, marker in _MODELS_ONCE_SET.items() if cls in lineage]
    if not is_estimator and not markers:
        return False
    # scikit-learn's convention: what was learnt ends in an underscore, and is not an argument.
    starts = (vars(base).get("__init__") for base in _bases(type(thing)))
    arguments = {n for f in starts if type(f) is FunctionType for n in f.__code__.co_varnames}
    return any(
        name in markers or (is_estimator and name[-1] == "_" != name[0] and name not in arguments)
        for name, value in _attributes(thing).items()
        if value is not None and (type(value) not in (bool, int, float, list, dict) or value)
    )


# What code mentions


def _enclosed(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            values[name] = cell.cell_contents
    return values


def _mentions(code: CodeType) -> set[str]:
    parts = list(nested_code(code))
    texts = (c for part in parts for c in part.co_consts if type(c) is str and " " not in c)
    return {*texts, *(name for part in parts for name in part.co_names)}


def _imported(function: FunctionType, mentioned: set[str]) -> list[ModuleType]:
    """The modules that it imports when it runs, if they are loaded already."""
    names = set(operands(function.__code__, "IMPORT_NAME"))
    if names and (package := function.__globals__.get("__package__")):  # they may be relative
        names |= {package, *(f"{package}.{name}" for name in names)}
    if mentioned & {"modules", "import_module", "__import__"}:
        names |= mentioned
    if {"modules", "__name__"} <= mentioned:
        names.add(function.__globals__.get("__name__", ""))
    names |= {name.partition(".")[0] for name in names}
    return [sys.modules[name] for name in sorted(names) if _is(sys.modules.get(name), ModuleType)]


@functools.lru_cache(maxsize=256)
def _ships(library: ModuleType) -> frozenset[str]:
    """The names that a library gives itself."""
    if library is sys:
        return frozenset({"modules", "path", "argv", "path_importer_cache", "meta_path", "stdin"})
    namespace = vars(library)
    names = set(namespace.get("__all__") or ())
    with contextlib.suppress(AttributeError, ImportError, OSError):  # it has no Python source
        names.update(namespace["__loader__"].get_code(namespace["__spec__"].name).co_names)
    return frozenset(names)


# What values could carry


def _is_scalar(value: object) -> bool:
    return _is(value, str, date, np.datetime64, *_NUMBERS)


def _fields(value: Any) -> list[Any]:
    if type(value) is dict:
        return list(value.values()) if len(value) <= MAX_FIELDS else []
    base: Any = next((base for base in (tuple, list) if _is(value, base)), None)
    return list(base.__iter__(value)) if base and base.__len__(value) <= MAX_FIELDS else []


def _is_record(value: object) -> bool:
    fields = _fields(value)
    return bool(fields) and all(field is None or _is_scalar(field) for field in fields)


def _head(value: Any) -> Any:
    """What a record is about: its first field."""
    return next(iter(_fields(value)), value)


def _is_label(value: Any) -> bool:
    """Some exchanges number their tickers, with four to six digits."""
    if not _is(value, str) or len(text := str.__str__(value)) > MAX_SCALAR:
        return False
    if text.isdigit():
        return 4 <= len(text) <= 6
    return not (_NUMBER.fullmatch(text) or _DATE.fullmatch(text))


def _are_labels(values: Iterable[Any]) -> bool:
    values = list(values)
    return all(map(_is_label, values)) and len(set(map(str.__str__, values))) == len(values)


def _is_plain(items: Sequence[Any]) -> bool:
    """A buffer of one value, a formula, or a full grid of parameters."""
    types = set(map(type, items))
    if types <= {int, float, bool, np.float64, np.int64}:
        return _is_formula(np.array(items))
    if types == {tuple} and len(items) <= MAX_LABELS and all(map(_is_record, items)):
        axes = [len(set(axis)) for axis in zip(*items, strict=False)]
        return len(axes) > 1 and math.prod(axes) == len(set(items)) == len(items) > max(axes)
    return types == {type(None)} or (
        types == {str} and len(set(items)) == 1 and _is_label(items[0])
    )


def _is_formula(values: Any) -> bool:
    """One value throughout, even steps, an identity matrix, or the shape of a filter kernel."""
    flat = values.reshape(-1)
    if flat.dtype.kind in "cV" and not flat.dtype.hasobject:  # complex numbers, or records
        return not any(flat.tobytes())
    if flat.dtype.kind not in "biuf" or flat.size < 3:
        is_blank = flat.dtype.kind in "OM" and pd.isna(flat[:1]).all() and pd.isna(flat).all()
        return bool(flat.size == 0 or is_blank)
    if values.ndim == 2 and len(values) == np.count_nonzero(values.diagonal() == 1) > 1:
        return bool(np.count_nonzero(values) == len(values))
    if flat.size > 10 * MAX_LABELS and not _is_formula(flat[: 10 * MAX_LABELS]):
        return False  # most data shows itself early
    with np.errstate(all="ignore"):
        if (flat == flat[0]).all() or np.isnan(flat).all():
            return True
        steps = np.diff(flat.astype(float))
        if np.allclose(steps, steps[0], rtol=1e-9, atol=0):
            return True
        if flat.dtype.kind != "f" or flat.size > MAX_LABELS or len(np.unique(flat)) < flat.size / 4:
            return False
        fades = abs(flat[flat != 0])
        decays = fades.max() <= 1 and ((np.diff(fades) < 0).all() or (np.diff(fades) > 0).all())
        return bool(decays or np.allclose(flat, flat[::-1], rtol=1e-9, atol=1e-15))


def _values_in_text(text: str) -> int:
    """In ordinary text only the numbers count; in any other, each character could be a bar."""
    text = str.__str__(text)
    if len(text) <= MAX_SCALAR:
        return 0 if _is_label(text) else 1
    sample = text[:100_000]
    if not sample.strip(sample[0] + "\n"):
        return 0
    words = re.findall(r"[^\W\d_]{2,}", sample)
    is_spaced = len(re.findall(r"[\s,/|]", sample)) * 25 > len(sample) or not sample.isascii()
    is_wordy = len(set(words)) >= 5 and 2 * sum(map(len, words)) > len("".join(sample.split()))
    return len(_NUMBER.findall(sample)) if is_spaced and is_wordy else len(text)


def _latest(values: Any) -> str | None:
    """None unless they are times."""
    kind = getattr(values, "dtype", np.dtype(object))
    if len(values) == 0 or kind.kind in "bfc":
        return None
    if isinstance(kind, pd.PeriodDtype):
        values = pd.PeriodIndex(values).to_timestamp()
    elif kind.kind != "M":
        if not _is_time(next(iter(values))) or not all(map(_is_time, values)):
            return None
        texts = [str(value) for value in values]
        values = pd.to_datetime(texts, errors="coerce", format="mixed", utc=True).tz_localize(None)
    latest = pd.DatetimeIndex(values).max()
    return None if pd.isna(latest) else str(latest.isoformat())


def _latest_in(table: Any) -> str | None:
    """For a table of pyarrow's or polars'."""
    columns = table.columns if _has(table, "to_pydict") else table.get_columns()
    timed = (column for column in columns if _latest(np.asarray(column[:1])))
    return next((_latest(np.asarray(column)) for column in timed), None)


def _is_time(value: Any) -> bool:
    if type(value) in (str, np.str_, int, np.int64):
        is_short = type(value) is not int or value.bit_length() < 32
        return is_short and bool(_DATE.fullmatch(str(value)))
    return _is(value, date, np.datetime64, pd.Period) and not is_user_defined(type(value))
