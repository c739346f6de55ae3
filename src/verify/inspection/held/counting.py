"""Count the values that an object holds, and report any that could be future data."""

import array
import contextlib
import gc
import io
import math
import re
from collections import deque
from dataclasses import dataclass
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtester import Engine, MarketData, Result
from backtester.isolation.origin import is_user_defined
from backtester.isolation.reach import constants, unfolded_lists
from verify.inspection.held.objects import (
    a_kind,
    attributes_of,
    class_names,
    compiled_parts,
    has_method,
    is_a,
    is_fitted,
    is_namespace,
    is_open_for_reading,
)
from verify.inspection.held.values import (
    MAX_FIELDS,
    MAX_LABELS,
    MAX_SCALAR,
    NUMBERS,
    are_labels,
    head_of,
    holds_no_data,
    is_formula,
    is_label,
    is_record,
    is_scalar,
    latest_time,
    latest_time_in,
    values_in_text,
)

MIN_LONG, MAX_LONG = 50, 250  # "long" is half as many values as there are bars, within these
MIN_DATES = 3  # date keys, from which a dict counts as a table
MAX_DEPTH = 100
MAX_SCANNED = 100_000  # items whose first fields are searched for a time
MAX_ALIKE = 3  # findings of one kind that are named within one container
_SEQUENCES = (list, tuple, set, frozenset, deque)
# Objects from these hold settings and calendars, or lead to the whole interpreter.
_INERT = re.compile(
    r"(logging|loguru|structlog|re|_?random|numpy\.random|typing|_?abc|os|pathlib|threading|rich"
    r"|asyncio|concurrent|multiprocessing|_?frozen_importlib\w*|zoneinfo|pytz|dateutil|calendar"
    r"|holidays|exchange_calendars|pandas_market_calendars|pandas\.(tseries|_libs\.tslibs)"
    r"|scipy\.stats\._\w*distn\w*)(\.|$)"
)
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


class DataCounter:
    """Collects findings. Each visit returns the values it did not report, so small parts add up."""

    def __init__(self, rows: int) -> None:
        long = min(max(rows // 2, MIN_LONG), MAX_LONG)
        self.found: list[Held] = []
        self._long, self._label = long, long / (MAX_LABELS + 1)
        self._seen: dict[int, object] = {}  # keeps objects alive, so that no id is reused
        self.code: deque[tuple[str, Any]] = deque()  # functions, classes and modules to follow
        self._depth = 0

    def visit(self, name: str, thing: Any) -> float:
        if thing is None or is_scalar(thing):
            return self._scalar(name, thing)
        if id(thing) in self._seen:
            return 0
        self._seen[id(thing)] = thing
        if is_a(thing, FunctionType, type, ModuleType):
            self.code.append((name, thing))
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
        return self._report(name, kind, size, f"{a_kind(thing)} of {size:,} {unit}", last)

    def visit_literals(self, name: str, code: CodeType, docstring: object) -> None:
        lists = list(unfolded_lists(code))
        listed = {id(item) for items in lists for item in items}
        written = [c for c in constants(code) if c is not docstring and id(c) not in listed] + lists
        loads = (self.visit(name, c) for c in written if not is_a(c, CodeType))
        if (values := round(sum(loads))) >= MAX_LONG:  # ordinary code has dozens of constants
            self._report(name, "container", values, f"{values:,} values written into the code")

    def _scalar(self, name: str, value: Any) -> float:
        if is_a(value, str):
            size, values, unit = str.__len__(value), values_in_text(value), "characters"
        elif is_a(value, int) and int.bit_length(value) > MAX_SCALAR:
            size = int.bit_length(value)
            values, unit = size, "bits"
        else:
            return value is not None
        if values >= self._long:
            return self._report(name, "container", size, f"{a_kind(value)} of {size:,} {unit}")
        return values or self._label

    def _object(self, name: str, thing: Any) -> float:
        cls = type(thing)
        classes, own = class_names(cls), is_user_defined(cls)
        if (compiled := compiled_parts(thing, classes)) is not None:
            return sum(self.visit(name, part) for part in compiled)
        if "numba.Box" in classes:  # Python cannot read its fields
            return self._report(name, "container", 0, f"a jitclass instance of {cls.__name__}")
        if own:
            self.visit(name, cls)
        if is_fitted(thing, classes):
            self._report(name, "model", 0, f"a fitted {cls.__name__.removesuffix('Wrapper')}")
            if not own:
                return 0
        if (values := self._data(name, thing, classes)) is not None:
            return values + (self._parts(name, thing) if own else 0)
        if not own and _INERT.match(str(cls.__module__)):
            return 0
        start = len(self.found)
        values = self._parts(name, thing)
        parts = self.found[start:]
        if not own and classes & _ESTIMATORS and any(part.kind == "model" for part in parts):
            self.found[start:] = [part for part in parts if part.kind != "model"]
            return self._report(name, "model", 0, f"a fitted {cls.__name__}")
        if values >= MAX_LONG:
            size = round(values)
            return self._report(name, "container", size, f"{a_kind(thing)} with {size:,} values")
        return values

    def _parts(self, name: str, thing: Any) -> float:
        if is_a(thing, GeneratorType):
            self.visit_literals(name, thing.gi_code, None)
        attributes = attributes_of(thing)
        named = [(f"{name}.{key}", value) for key, value in attributes.items() if key[:2] != "__"]
        values = sum(self._labelled(path, value) for path, value in named)
        if is_a(thing, dict, *_SEQUENCES) or is_scalar(thing):
            return values
        # Methods, partials, properties, caches and iterators have no attribute for their contents.
        hidden = [
            part
            for part in gc.get_referents(thing)
            if not is_a(part, ModuleType, CodeType)
            and not (is_a(part, dict) and is_namespace(part, attributes))
            and not any(part is value for value in attributes.values())
        ]
        if "__wrapped__" in attributes:
            hidden.append(attributes["__wrapped__"])
        return values + sum(self.visit(name, part) for part in hidden if not is_label(part))

    def _labelled(self, name: str, value: Any) -> float:
        """Visit a value, but count a setting or a symbol's few facts as no more than one label."""
        values = self.visit(name, value)
        return min(values, self._label) if is_scalar(value) or is_record(value) else values

    def _data(self, name: str, thing: Any, classes: frozenset[str]) -> float | None:
        """Count the values in a table, array or container. Return None for any other object."""
        if is_a(thing, MarketData, Result, Engine):
            data = thing.inputs.data if is_a(thing, Result) else thing
            data = thing.data if is_a(thing, Engine) else data
            return self._report_sized(
                name, "table", thing, len(data.index), latest_time(data.index)
            )
        if is_a(thing, pd.DataFrame, pd.Series):
            self._seen[id(thing.index)] = thing.index  # so that the index is not reported as well
            return self._table(name, thing, pd.DataFrame(thing))
        if classes & _TABLES:
            if len(thing) > MAX_LABELS:
                return self._report_sized(name, "table", thing, len(thing), latest_time_in(thing))
            columns = thing.to_pydict() if has_method(thing, "to_pydict") else thing.to_dict()
            return self._table(name, thing, pd.DataFrame({k: list(v) for k, v in columns.items()}))
        if is_a(thing, np.ndarray, pd.Index, array.array) or classes & _ARRAYS:
            return self._array(name, thing, np.asarray(thing))
        if is_a(thing, bytes, bytearray, memoryview, io.BytesIO) or "mmap.mmap" in classes:
            with contextlib.suppress(ValueError):  # closed
                raw = io.BytesIO.getvalue(thing) if is_a(thing, io.BytesIO) else bytes(thing)
                if len(raw) > MAX_SCALAR:
                    return self._array(name, thing, np.frombuffer(raw, np.uint8))
            return 0
        if classes & _TENSORS:
            size = math.prod(thing.shape)
            return self._report_sized(name, "array", thing, size) if size >= self._long else size
        if classes & {"numba.List", "numba.Dict"}:
            return self.visit(name, dict(thing) if "numba.Dict" in classes else list(thing))
        if is_a(thing, io.StringIO):
            return 0 if thing.closed else self.visit(name, io.StringIO.getvalue(thing))
        if classes & _SOURCES or is_open_for_reading(thing):
            return self._report(name, "container", 0, f"an open {type(thing).__name__}")
        if is_a(thing, dict):
            return self._container(name, thing, [*dict.keys(thing)], [*dict.values(thing)])
        for base in _SEQUENCES:
            if is_a(thing, base):
                return self._container(name, thing, None, list(base.__iter__(thing)))
        return None

    def _table(self, name: str, thing: object, frame: pd.DataFrame) -> float:
        rows, width = frame.shape
        if frame.empty or (frame.head().isna().all(axis=None) and frame.isna().all(axis=None)):
            return 0
        columns = [frame.iloc[:, at] for at in range(min(width, MAX_LABELS))]
        levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
        labelled = rows <= MAX_LABELS and any(map(are_labels, (levels[0], columns[0])))
        axes = [*levels, frame.columns, *(() if labelled else columns)]
        last = next(filter(None, map(latest_time, axes)), None)
        if last is None:
            if labelled and width <= MAX_FIELDS:
                cells = (cell for column in columns if column.dtype == object for cell in column)
                return rows * self._label + sum(
                    self.visit(name, c) for c in cells if not is_scalar(c)
                )
            if all(is_formula(column.to_numpy()) for column in columns):
                return 0
            if rows * width < self._long:
                return self._array(name, thing, frame.to_numpy())
        return self._report_sized(name, "table", thing, rows, last)

    def _array(self, name: str, thing: object, values: Any) -> float:
        if is_formula(values):
            return 0
        if values.dtype.kind in "OUT" and values.size <= MAX_LABELS:
            return self._container(name, thing, None, values.ravel().tolist(), "array")
        size = values.size * len(values.dtype.names or "1")
        if size < self._long:
            return int(size)
        return self._report_sized(name, "array", thing, size, latest_time(values.ravel()))

    def _container(
        self, name: str, thing: object, keys: Any, items: list[Any], kind: str = "container"
    ) -> float:
        size = len(items)
        heads = (
            list(map(head_of, items if keys is None else keys))
            if size <= MAX_SCANNED
            else keys or []
        )
        last = latest_time(heads)
        if last and keys and size >= MIN_DATES:
            return self._report_sized(name, kind, thing, size, last)
        if holds_no_data(items) and (keys is None or holds_no_data(keys)):
            return 0
        if size > MAX_LABELS:
            return self._report_sized(name, kind, thing, size, last)
        start, labelled, values = len(self.found), are_labels(heads), 0.0
        for at, item in enumerate(items):
            key = keys[at] if keys and type(keys[at]) in (str, int) else at
            path = f"{name}[{key!r}]"
            if labelled:
                values += self._labelled(path, item)
            else:
                inside = self.visit(path, item)
                values += max(inside, 1) if inside or is_record(item) else 0
            if keys and not is_label(keys[at]) and not is_a(keys[at], *NUMBERS):
                values += self.visit(f"a key of {name}", keys[at])
        self.found[start:] = _first_few(self.found[start:])
        if values < self._long:
            return values
        if size >= self._long:
            return self._report_sized(name, kind, thing, size, last)
        size = round(values)
        return self._report(name, kind, size, f"{a_kind(thing)} with {size:,} values", last)


def _first_few(found: list[Held]) -> list[Held]:
    """Keep the few findings of each kind that reach latest in time."""
    ranked = sorted(found, key=lambda held: held.last_time or "", reverse=True)
    kinds = dict.fromkeys(held.kind for held in found)
    return [held for kind in kinds for held in [h for h in ranked if h.kind == kind][:MAX_ALIKE]]
