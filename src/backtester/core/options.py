"""Declare a keyword option once, with its help, default and bounds.

A set of options is a TypedDict, so that `**options: Unpack[...]` is type-checked. A key that is
`Annotated` with an `Option` also becomes a command-line flag and a property of the JSON schema.
A key that can only be given in Python, such as a cost model, is `Annotated` with its help alone.
"""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from backtester.core.errors import UsageTypeError
from backtester.core.money import to_count

F = TypeVar("F", bound=Callable[..., Any])

JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", Path: "string"}


@dataclass(frozen=True, eq=False)
class Option:
    """Describes a key of a TypedDict, or a parameter of a command, inside `Annotated`."""

    flag: str | None = None  # by default the name, with dashes
    _: KW_ONLY
    help: str
    metavar: str | None = None
    takes: Any = None  # its type as a flag or in JSON, if the Python type is wider
    default: Any = None
    least: int | None = None  # for a whole number
    check: Callable[[Any, str], Any] | None = None  # from a value and its name to the value to use
    certified: bool = False  # it can change a verdict, so a certificate records it


def declared(kind: type) -> dict[str, Option]:
    """Return the options of a TypedDict by name, each with `takes` filled in."""
    hints = {n: get_args(h) for n, h in kind.__annotations__.items() if hasattr(h, "__metadata__")}
    return {
        name: replace(mark, takes=mark.takes or hint)
        for name, (hint, mark) in hints.items()
        if isinstance(mark, Option)
    }


def checked_options(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with their defaults added. Refuse any that is unknown or out of bounds."""
    if unknown := given.keys() - kind.__annotations__.keys():
        known = ", ".join(kind.__annotations__)
        raise UsageTypeError(f"Unknown option {min(unknown)!r}. The options are {known}.")
    options = dict(given)
    for name, option in declared(kind).items():
        value = options.setdefault(name, option.default)
        if value is None and option.default is None:
            continue
        if option.least is not None:
            options[name] = to_count(value, name, option.least)
        elif option.check:
            options[name] = option.check(value, name)
    return options


def among(kind: type, options: Mapping[str, Any]) -> Any:
    """Return those of the options that are keys of this TypedDict."""
    return {name: value for name, value in options.items() if name in kind.__annotations__}


def lists_options(function: F) -> F:
    """Add the function's `**options` to its docstring, in place of a line that says {options}."""
    (kind,) = get_args(function.__annotations__["options"])
    marks = {name: get_args(hint)[1] for name, hint in kind.__annotations__.items()}
    lines = [f"{n}: {mark.help if isinstance(mark, Option) else mark}" for n, mark in marks.items()]
    listed = textwrap.indent("\n".join(lines), " " * 8).lstrip()
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{options}", listed)
    return function


def json_schema(kind: type, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Return the JSON Schema of a tool that takes these options, or only the named ones."""
    options, properties = declared(kind), {}
    for name in options if names is None else names:
        option = options[name]
        facts = {"description": option.help, "default": option.default, "minimum": option.least}
        stated = {key: value for key, value in facts.items() if value is not None}
        properties[name] = _json_type(option.takes) | stated
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _json_type(hint: Any) -> dict[str, Any]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return {"enum": list(parts)}
    if origin in (Union, UnionType):
        choices = [_json_type(part) for part in parts if part is not NoneType]
        return {"anyOf": choices} if len(choices) > 1 else choices[0]
    if origin is list:
        return {"type": "array", "items": _json_type(parts[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _json_type(parts[1])}
    return {"type": JSON_TYPES[hint]}
