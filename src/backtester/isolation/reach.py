"""Which globals a function can get at."""

import dis
import functools
import re
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def operands(code: CodeType, *operations: str) -> frozenset[str]:
    steps = (step for part in nested_code(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname in operations)


def reached_globals(function: FunctionType) -> dict[str, Any]:
    """Those that it names, and those that it may look up by text, as `df.eval("@limit")` does."""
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
    return {name: namespace[name] for name in sorted(names & namespace.keys())}
