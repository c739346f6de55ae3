"""Find the globals, constants and other variables that a function can read."""

import contextlib
import dis
import functools
import itertools
import re
import types
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

LITERAL_LOADS = "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"
LAZY_IMPORT = getattr(types, "LazyImportType", None)  # since Python 3.15


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of every function and class defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def operands(code: CodeType, *operations: str) -> frozenset[str]:
    """Return the names that these bytecode operations, such as LOAD_GLOBAL, use in the code."""
    steps = (step for part in nested_code(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname in operations)


def constants(code: CodeType) -> Iterator[Any]:
    """Yield the literals in the code, alike on every version of Python."""
    # Since Python 3.14, small integers are part of an instruction, and `:20` is one constant.
    for part in nested_code(code):
        inline = {s.argval for s in dis.get_instructions(part) if s.opname == "LOAD_SMALL_INT"}
        yield from sorted(inline.difference(c for c in part.co_consts if type(c) is int))
        for value in part.co_consts:
            yield from (value.start, value.stop, value.step) if type(value) is slice else [value]


def unfolded_lists(code: CodeType) -> Iterator[tuple[Any, ...]]:
    """Yield the literals of each long list that is built item by item, and is not one constant.

    Python does that if an item is not a literal and, since 3.14, in a list that is sliced.
    """
    for part in nested_code(code):
        lists: list[list[Any]] = [[]]
        for step, following in itertools.pairwise(dis.get_instructions(part)):
            if step.opname == "BUILD_LIST":
                lists.append([])
            elif following.opname == "LIST_APPEND" and step.opname in LITERAL_LOADS:
                lists[-1].append(step.argval)
        yield from (tuple(items) for items in lists if items)


def resolved(value: Any) -> Any:
    """Return the object behind a `lazy import`, or any other value as it is."""
    if type(value) is LAZY_IMPORT:
        with contextlib.suppress(ImportError):  # the code may never need it
            return value.resolve()
    return value


def enclosed_by(function: FunctionType) -> dict[str, Any]:
    """Return the variables of its closure, by name."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            values[name] = cell.cell_contents
    return values


def defaults_of(function: FunctionType) -> dict[str, Any]:
    """Return the default values of its parameters, by name."""
    positional = reversed(function.__code__.co_varnames[: function.__code__.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    return defaults | (function.__kwdefaults__ or {})


def reached_globals(function: FunctionType) -> dict[str, Any]:
    """Return the globals that it names, or may look up by text as `df.eval("@limit")` does."""
    code, namespace = function.__code__, function.__globals__
    names = set(operands(code, "LOAD_GLOBAL", "LOAD_NAME"))
    texts = " ".join(c for part in nested_code(code) for c in part.co_consts if isinstance(c, str))
    if names & {"eval", "exec", "globals"}:
        names.update(re.findall(r"\w+", texts))
        # The name may be computed, so take all that could be code or a setting.
        likely = (FunctionType, type, ModuleType, int, float, str)
        names.update(n for n, v in namespace.items() if isinstance(v, likely) and n[:1] != "_")
    else:
        names.update(re.findall(r"@(\w+)", texts))
    return {name: resolved(namespace[name]) for name in sorted(names & namespace.keys())}
