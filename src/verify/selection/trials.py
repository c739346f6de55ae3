"""How many tries lie behind a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from backtester import MarketData
from backtester.data.sheet import Floats
from verify.selection.journal import Journal, Trial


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


@dataclass(frozen=True)
class Tally:
    """What is known of the tries that came before a verification."""

    earlier: int | None = None  # as declared
    journal: Journal | None = None
    recorded: Trials | None = None  # by the certificate that is being rechecked

    def settle(
        self, data: MarketData, made: Sequence[Trial], count: int, holdout: int | None
    ) -> Trials:
        """Journal the trials just made, and add the earlier ones to their `count`."""
        if self.recorded:
            return self.recorded
        declared = count + (self.earlier or 0)
        if self.journal is None:
            return Trials(declared, "assumed" if self.earlier is None else "declared")
        self.journal.record(data, made)
        # A walk-forward pays for its own tuning by testing on later bars.
        tuned = {trial.key for trial in made if trial.tuning}
        known = [t for t in self.journal.trials(data) if not (t.tuning and t.key in tuned)]
        looks = {t.key for t in known if holdout is not None and t.last >= data.timeline[holdout]}
        # Variants may share a key. `count` has them all, so it must not swallow earlier trials.
        own = {trial.key for trial in made if not trial.tuning}
        journalled = count + len({trial.key for trial in known} - own)
        basis: Any = "journalled" if journalled >= declared or self.earlier is None else "declared"
        return Trials(max(declared, journalled), basis, looks=max(len(looks), 1))
