"""Name the user's variable that leads to an object which could not be frozen."""

import gc
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

from backtester.isolation.origin import is_user_defined, is_user_module
from backtester.isolation.reach import defaults_of, enclosed_by, reached_globals

MOST_OBJECTS = 10_000  # looked at within one variable


def variable_at_fault(met: Sequence[object]) -> str | None:
    """`met` is what the pickler came to, in order: owners before their parts, the culprit last."""
    variables = (variable for owner in reversed(met[:-1]) for variable in _variables(owner))
    try:
        return next((name for name, value in variables if _leads_to(value, met[-1])), None)
    except Exception:  # looking into an object may run its code
        return None


def _variables(owner: Any) -> Iterator[tuple[str, object]]:
    if isinstance(owner, FunctionType):
        if is_user_defined(owner):
            for scope in (reached_globals, enclosed_by, defaults_of):
                yield from scope(owner).items()
        return
    home = owner if isinstance(owner, type | ModuleType) else type(owner)
    if is_user_module(home) if isinstance(home, ModuleType) else is_user_defined(home):
        members = getattr(owner, "__dict__", {}).items()
        yield from ((f"{home.__name__}.{name}", v) for name, v in members if name[:2] != "__")


def _leads_to(value: object, culprit: object) -> bool:
    """Code is not entered: it has variables of its own, and leads to the whole interpreter."""
    found, seen = [value], {id(value)}
    for thing in found:
        if thing is culprit:
            return True
        if len(found) < MOST_OBJECTS and not isinstance(thing, FunctionType | type | ModuleType):
            parts = {id(part): part for part in gc.get_referents(thing) if id(part) not in seen}
            found += parts.values()
            seen.update(parts)
    return False
