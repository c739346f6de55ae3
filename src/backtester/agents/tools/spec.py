"""The definition of a tool, and of a profile: one broker's tools and result formats."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from backtester.core.errors import ProbationError

Json: TypeAlias = dict[str, Any]

TEXT = {"type": "string", "maxLength": 200}
AMOUNT = {"type": ["number", "string"], "maxLength": 40}


def strict_json(text: str | bytes) -> Any:
    """Parse JSON that can be written out again. Raises ValueError for NaN or 1e999 too."""

    def finite(spelling: str) -> float:
        if not math.isfinite(number := float(spelling)):
            raise ValueError(f"{spelling} is not a finite number")
        return number

    try:
        return json.loads(text, parse_float=finite, parse_constant=finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class ToolError(ProbationError):
    """A refused tool call. The agent gets it as a result, in its profile's format.

    The codes are invalid_arguments, unknown_tool, unknown_symbol, unknown_order, not_available,
    market_closed, duplicate_order, rejected (it cannot be done) and denied (by a risk limit).
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Native:
    """Calls one of our own tools, as native("get_quotes", symbols=[...]). It raises ToolError."""

    call: Callable[[str, Json], Json]
    memory: Json = field(default_factory=dict)  # the profile's own, which lasts for the run

    def __call__(self, name: str, /, **arguments: Any) -> Json:
        return self.call(name, arguments)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    properties: Mapping[str, Any]  # JSON Schema by argument
    required: tuple[str, ...] = ()
    run: Callable[[Native, Json], Any] | None = None  # None: it is our own tool of this name

    @cached_property
    def schema(self) -> Json:
        return {
            "type": "object",
            "properties": dict(self.properties),
            "required": list(self.required),
            "additionalProperties": False,
        }

    def checked(self, arguments: object) -> Json:
        """Return valid arguments without their nulls, which is how a model leaves one out."""
        if isinstance(arguments, dict):
            known = self.properties
            arguments = {k: v for k, v in arguments.items() if v is not None or k not in known}
        self.require_valid(arguments)
        assert isinstance(arguments, dict)
        return arguments

    def require_valid(self, arguments: object) -> None:
        """Raise ToolError for a bad or unknown argument.

        Unknown ones are not ignored, since a misspelt limit price would then make a market order.
        """
        if error := next(self._validator.iter_errors(arguments), None):
            where = ".".join(map(str, error.path))
            known = f" It takes: {', '.join(self.properties) or 'nothing'}." * (not where)
            message = f"{self.name}: {where and f'{where}: '}{error.message[:300]}.{known}"
            raise ToolError("invalid_arguments", message)

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator

        return Draft202012Validator(self.schema)


@dataclass(frozen=True)
class Profile:
    """A broker's tools. They are translated to our own tools, and only ever see masked values."""

    name: str
    tools: tuple[Tool, ...]
    result: Callable[[str, Any], Json]  # wraps what the named tool gave
    error: Callable[[str, ToolError], Json]
    is_error: Callable[[Json], bool]
