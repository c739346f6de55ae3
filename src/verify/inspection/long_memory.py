"""Look for signs that code depends on bars far back, or on where a row stands in its table."""

import dis
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import CodeType

ACCUMULATING = {"cumsum", "cumprod", "cummax", "cummin", "accumulate", "expanding", "ffill"}
GROUPING = {"groupby", "resample", "Timedelta", "timedelta", "timedelta64", "DateOffset"}
COUNTING_ROWS = {"len", "shape", "size", "index", "arange", "iloc", "iat", "head", "reset_index"}
DURATION = re.compile(r"\d+\s*(ms|s|sec|min|h|d|w)[a-z]*", re.IGNORECASE)
SMALLEST_PERIOD = 5  # days in a week; a smaller factor is more likely a weight


def may_remember(
    parts: Sequence[CodeType], values: Iterable[object], named: Mapping[str, object]
) -> bool:
    """Whether the code loops, accumulates, groups, counts rows, or works out how far to look.

    `values` are all its constants, and `named` are its parameters and globals. A wrong yes only
    makes probing slower.
    """
    names = {name for part in parts for name in part.co_names}
    steps = [step for part in parts for step in dis.get_instructions(part)]
    return (
        not names.isdisjoint(ACCUMULATING | GROUPING | COUNTING_ROWS)
        or any(isinstance(value, str) and DURATION.fullmatch(value) for value in values)
        or any("JUMP_BACKWARD" in step.opname for step in steps)
        or any(
            type(factor) is int and factor >= SMALLEST_PERIOD for factor in _factors(steps, named)
        )
    )


def _factors(steps: Sequence[dis.Instruction], named: Mapping[str, object]) -> Iterator[object]:
    """Yield the values that are loaded just before a multiplication, as in `days * 390`."""
    for at, step in enumerate(steps):
        if step.opname == "BINARY_OP" and step.argrepr in ("*", "*="):
            for load in (each for each in steps[at - 2 : at] if each.opname.startswith("LOAD")):
                # Since Python 3.13, one instruction may load two variables.
                for operand in load.argval if type(load.argval) is tuple else [load.argval]:
                    yield named.get(operand) if isinstance(operand, str) else operand
