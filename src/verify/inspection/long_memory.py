"""Look for signs that code depends on bars far back, or on where a row stands in its table."""

import dis
import re
from collections.abc import Iterable, Sequence
from types import CodeType

ACCUMULATING = {"cumsum", "cumprod", "cummax", "cummin", "accumulate", "expanding", "ffill"}
GROUPING = {"groupby", "resample", "Timedelta", "timedelta", "timedelta64", "DateOffset"}
COUNTING_ROWS = {"len", "shape", "size", "index", "arange", "iloc", "iat", "head", "reset_index"}
DURATION = re.compile(r"\d+\s*(ms|s|sec|min|h|d|w)[a-z]*", re.IGNORECASE)


def may_remember(parts: Sequence[CodeType], values: Iterable[object]) -> bool:
    """Whether the code loops, accumulates, groups, counts rows or looks back by a duration.

    `values` are its constants and parameters. A wrong yes only makes probing slower.
    """
    names = {name for part in parts for name in part.co_names}
    steps = (step.opname for part in parts for step in dis.get_instructions(part))
    return (
        not names.isdisjoint(ACCUMULATING | GROUPING | COUNTING_ROWS)
        or any(isinstance(value, str) and DURATION.fullmatch(value) for value in values)
        or any("JUMP_BACKWARD" in step for step in steps)
    )
