"""Freeze user code with its state, and bring back independent copies of it."""

import functools
import io
import marshal
import pickle
import random
import sys
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np
from cloudpickle import cloudpickle as by_value

from backtester.errors import ProbationError
from backtester.isolation.origin import is_user_defined, is_user_module
from backtester.isolation.reach import reached_globals

T = TypeVar("T")

MAX_BYTES = 512 * 2**20
_CACHED_FUNCTION = type(functools.cache(len))


class SnapshotError(ProbationError):
    """Something could not be frozen, or brought back."""


@dataclass(frozen=True)
class Snapshot(Generic[T]):
    """Holds the object, its classes, and the globals and user modules that they refer to."""

    payload: bytes | None = field(repr=False)
    problem: str | None = None

    @staticmethod
    def take(thing: T) -> "Snapshot[T]":
        """Never raises: a snapshot that failed says why when it is restored."""
        buffer = _BoundedBuffer()
        try:
            _Freezer(buffer, protocol=pickle.HIGHEST_PROTOCOL).dump(thing)
        except Exception as error:
            return Snapshot(None, f"{type(error).__name__}: {error}")
        return Snapshot(buffer.getvalue())

    def restore(self) -> T:
        if self.payload is None:
            raise SnapshotError(f"it could not be copied ({self.problem})")
        try:
            thing: T = pickle.loads(self.payload)
        except Exception as error:
            raise SnapshotError(f"its copy does not load ({error!r})") from error
        return thing


class _BoundedBuffer(io.BytesIO):
    def write(self, chunk: Any) -> int:
        if self.tell() + memoryview(chunk).nbytes > MAX_BYTES:
            raise MemoryError(f"it reaches more than {MAX_BYTES >> 20} MiB of data")
        return super().write(pickle.PickleBuffer(chunk).raw())


class _Reduced:
    """Unpickles as `function(*args)`."""

    def __init__(self, function: Any, *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Freezer(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle would share importable code, and a restored class, with the original."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._shells: dict[str, _Reduced] = {}

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):
            # cloudpickle drops the file name, which findings and the code's hash both need.
            return marshal.loads, (marshal.dumps(thing),)
        if isinstance(thing, type) and is_user_defined(thing):
            build, args, *rest = by_value._dynamic_class_reduce(thing)
            # Without its tracking id, the class is rebuilt rather than overwritten in place.
            return build, (*args[:-2], None, args[-1]), *rest
        if isinstance(thing, FunctionType) and _has_user_globals(thing):
            self._share_namespace(thing.__globals__)
            build, args, (attributes, slots), *rest = self._dynamic_function_reduce(thing)
            slots["__globals__"] |= reached_globals(thing)
            return build, args, (attributes, slots), *rest
        if isinstance(thing, functools.cached_property):  # it holds a lock before Python 3.12
            return functools.cached_property, (thing.func,), {"attrname": thing.attrname}
        if isinstance(thing, ModuleType) and is_user_module(thing):
            state = {k: v for k, v in vars(thing).items() if k not in _IMPORT_MACHINERY}
            return _identity, (self._shell(thing.__name__),), state, None, None, _fill_module
        if isinstance(thing, _CACHED_FUNCTION) and is_user_defined(thing):
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        if (module := _global_generator(thing)) is not None:
            # `from random import random` must stay as unseeded in a copy as it was.
            return getattr, (module, thing.__name__)
        return super().reducer_override(thing)

    def _shell(self, name: str) -> _Reduced:
        return self._shells.setdefault(name, _Reduced(ModuleType, name))

    def _share_namespace(self, namespace: dict[str, Any]) -> None:
        """A copied function keeps its globals in the copy of its module, as the original does."""
        module = sys.modules.get(namespace.get("__name__", ""))
        if module is not None and vars(module) is namespace:
            self.globals_ref.setdefault(id(namespace), _Reduced(vars, self._shell(module.__name__)))


_IMPORT_MACHINERY = ("__builtins__", "__loader__", "__spec__")


def _has_user_globals(function: FunctionType) -> bool:
    """A library's decorator copies the user's `__module__`, so either clue counts."""
    home = sys.modules.get(function.__globals__.get("__name__", ""))
    return is_user_defined(function) or (home is not None and is_user_module(home))


def _global_generator(thing: object) -> ModuleType | None:
    owner = getattr(thing, "__self__", None) if callable(thing) else None
    for module in (random, np.random):
        if owner is not None and owner is getattr(module.random, "__self__", None):
            return module
    return None


def _identity(thing: T) -> T:
    return thing


def _fill_module(module: ModuleType, state: dict[str, Any]) -> None:
    vars(module).update(state)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
