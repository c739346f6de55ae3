"""How many tries lie behind a result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from backtester.data.sheet import Floats


@dataclass(frozen=True, eq=False)
class Variants:
    """Those of a search that ran to the end, on the bars that it was allowed to see."""

    params: tuple[Mapping[str, Any], ...]
    excess: Floats  # bars x variants
    beyond: Floats  # the same, less each one's average share of the baseline
    winner: int


@dataclass(frozen=True)
class Trials:
    count: int = 1
    basis: Literal["assumed", "declared", "journalled"] = "assumed"
    searched: int = 0  # how many of them the verifier ran itself
    crashed: int = 0  # of those
    looks: int = 1  # at the holdout, this one included
    variants: Variants | None = None
