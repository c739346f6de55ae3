"""Hansen's test of superior predictive ability: is the chosen variant more than the luckiest?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from backtester.data.bar_table import Floats
from backtester.results.metrics import FLAT
from verify.statistics.bootstrap import FEWEST_BARS, RESAMPLES, Blocks

BATCH = 1 << 20  # values in a batch of columns
SPARSE = 100  # active bars, below which resamples say little about a column's tails
MOST_SIGNS = 4096  # longer histories flip runs of bars together


@dataclass(frozen=True, eq=False)
class SuperiorAbility:
    """Tests the chosen column's t against the largest t that luck gives any column.

    `differences` is bars x variants, each less its benchmark. The resamples are drawn once, however
    many p-values are asked for.
    """

    differences: Floats
    chosen: int
    seed: int
    resamples: int = RESAMPLES

    def p_value(self, handicap: float = 0) -> float | None:
        """Return the p-value, with `handicap` subtracted from the chosen column's t.

        The result is None if there are too few bars, or the chosen column is constant or not
        finite. Other such columns are left out.
        """
        if len(self.differences) < FEWEST_BARS or not _varies(self._own)[0]:
            return None
        if (t := self._own_draws[0][0] - handicap) <= 0:
            return 1.0
        p_value = _p_value(t, self._null)
        if self._sign_test:
            statistic, null = self._sign_test
            return max(p_value, _p_value(statistic - handicap, null))
        return p_value

    @cached_property
    def _own(self) -> Floats:
        return np.asarray(self.differences[:, [self.chosen]], dtype=float)

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks.draw(len(self._own), self.seed, self.resamples)

    @cached_property
    def _own_draws(self) -> tuple[Floats, Floats]:
        return _null_draws(self._own, self._blocks, steady=np.array([False]))

    @cached_property
    def _null(self) -> Floats:
        null = self._own_draws[1]
        for rivals in _rivals(self.differences, self.chosen):
            # If a rival has just one loss, 37% of the resamples miss it. Their error is then almost
            # zero and their t enormous, which would veto any winner. So sparse rivals keep a fixed
            # error.
            null = np.maximum(null, _null_draws(rivals, self._blocks, steady=_sparse(rivals))[1])
        return null

    @cached_property
    def _sign_test(self) -> tuple[float, Floats] | None:
        if not _sparse(self._own)[0]:
            return None
        rivals = _rivals(self.differences, self.chosen)
        return _flipped_draws(self._own, rivals, self.seed, self.resamples)


def _null_draws(
    columns: Floats, blocks: Blocks, steady: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Each column's t, and the largest t of each resample when no column has an edge.

    The standard error is estimated afresh in each resample, except for the `steady` columns.
    """
    means = columns.mean(axis=0)
    sums = blocks.sums(columns - means)
    squares = sums**2
    # Both errors are those of a resample's total. Blocks that cancel exactly leave only rounding.
    error = np.maximum(np.sqrt(blocks.count * squares.mean(axis=0)), FLAT)
    totals = blocks.totals(sums)
    afresh = np.sqrt(np.maximum(blocks.totals(squares) - totals**2 / blocks.count, 0))
    errors = np.where(steady | (afresh < 1e-6 * error), error, afresh)
    t = means * blocks.bars / error
    hopeless = t <= -math.sqrt(2 * math.log(math.log(len(columns))))
    return t, ((totals + hopeless * means * blocks.bars) / errors).max(axis=1)


def _flipped_draws(
    own: Floats, rivals: Iterator[Floats], seed: int, resamples: int
) -> tuple[float, Floats]:
    """Return the chosen column's statistic, and the largest of each draw of random signs.

    This guards sparse columns. Resamples of two winning bars hold no loss, so the bootstrap takes
    them for a sure thing, but two coin flips both win one time in four.
    """
    firsts = np.arange(0, len(own), math.ceil(len(own) / MOST_SIGNS))
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], size=(resamples, len(firsts)))

    def scaled(columns: Floats) -> Floats:
        runs = np.add.reduceat(columns, firsts, axis=0)
        return np.asarray(runs / np.maximum(np.linalg.norm(runs, axis=0), FLAT))

    null = (signs @ scaled(own))[:, 0]
    for columns in rivals:
        null = np.maximum(null, (signs @ scaled(columns)).max(axis=1))
    return float(scaled(own).sum()), null


def _rivals(differences: Floats, chosen: int) -> Iterator[Floats]:
    """The other columns that vary, a batch at a time so that memory stays bounded."""
    bars, variants = differences.shape
    others, width = np.delete(np.arange(variants), chosen), max(1, min(64, BATCH // bars))
    for first in range(0, len(others), width):
        columns = np.asarray(differences[:, others[first : first + width]], dtype=float)
        if (varies := _varies(columns)).any():
            yield columns[:, varies]


def _varies(columns: Floats) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):
        return np.asarray(columns.std(axis=0) > FLAT)


def _sparse(columns: Floats) -> NDArray[np.bool_]:
    """Whether a few bars hold nearly all the movement. k equal moves count as k active bars."""
    moves = np.abs(columns - np.median(columns, axis=0))
    active = moves.sum(axis=0) ** 2 / (moves**2).sum(axis=0)
    return np.asarray(active < min(SPARSE, len(columns) / 4))


def _p_value(statistic: float, null: Floats) -> float:
    return (1 + int((null >= statistic - 1e-9).sum())) / (1 + len(null))
