"""A grid as a list of parameter sets."""

import itertools
import marshal
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from backtester import UsageError
from verify.identity.documents import native
from verify.identity.hashes import digest

Grid: TypeAlias = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]

EXAMPLE = '{"fast": [10, 20], "slow": [80, 120]}'
FIGURES = {"sharpe", "total_return", "error", "train_start", "train_end", "train_sharpe"}
FIGURES |= {"test_start", "test_end", "test_sharpe", "test_return"}
NUMBERS = (int, float, bool, type(None))


class PackedVariants:
    """Parameter sets that are quick to copy, since each call of the code gets a copy of them all.

    Numbers are packed as bytes, and only the set that is asked for is unpacked. Any other name or
    value is listed once, so that it is copied along with the code that may refer to it.
    """

    def __init__(self, variants: Sequence[Mapping[str, Any]]) -> None:
        self._objects: list[Any] = []
        positions: dict[int, int] = {}

        def packed(value: Any) -> Any:
            if type(value) in NUMBERS:
                return value
            if id(value) not in positions:
                positions[id(value)] = len(self._objects)
                self._objects.append(value)
            return [positions[id(value)]]

        rows = [marshal.dumps([(packed(k), packed(v)) for k, v in s.items()]) for s in variants]
        self._rows, self._starts = b"".join(rows), array("q", [0])
        self._starts.extend(itertools.accumulate(map(len, rows)))

    def __getitem__(self, at: int) -> dict[str, Any]:
        row = marshal.loads(self._rows[self._starts[at] : self._starts[at + 1]])
        return {self._unpacked(name): self._unpacked(value) for name, value in row}

    def _unpacked(self, value: Any) -> Any:
        return self._objects[value[0]] if isinstance(value, list) else value


def variants_of(grid: Grid, fixed: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """Return each distinct parameter set of the grid, with the `fixed` parameters added."""
    if isinstance(grid, Mapping):
        axes = [_values(name, values) for name, values in grid.items()]
        listed: list[Any] = [dict(zip(grid, mix, strict=True)) for mix in itertools.product(*axes)]
    else:
        listed = list(grid) if isinstance(grid, Iterable) else [grid]
    if not listed or not all(isinstance(variant, Mapping) for variant in listed):
        raise UsageError(f"A grid is like {EXAMPLE}, or a list of parameter sets.")
    if twice := {name for variant in listed for name in variant} & set(fixed or ()):
        raise UsageError(f"{min(twice)!r} is both in the grid and in params=. Keep one.")
    whole = [{**(fixed or {}), **{k: native(v) for k, v in each.items()}} for each in listed]
    keys = (digest(dict(sorted(each.items()))) for each in listed)
    return list(dict(zip(keys, whole, strict=True)).values())


def as_columns(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters as columns of `report.search`, renaming any that clash."""
    return {f"{name} (parameter)" if name in FIGURES else name: v for name, v in params.items()}


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise UsageError(f"The grid needs a list for {name!r}, such as [{values!r}].")
    # A set's order, and so the winner of a tie, would differ between processes.
    if listed := sorted(values, key=repr) if isinstance(values, set | frozenset) else list(values):
        return listed
    raise UsageError(f"The grid has no value for {name!r}. Give one, or leave it out.")
