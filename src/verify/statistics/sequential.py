"""Tests that stay valid however often they are looked at. See docs/reference/statistics.md.

Each is the wealth of a gambler who starts with 1, and bets on every value before seeing it. If the
values have no positive mean, that wealth ever reaches 1 / p with a chance of at most p (Ville's
inequality). Wealth is kept as its logarithm.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from backtester.data.bar_table import Floats

SHARPES = (0.5, 1.0, 2.0, 4.0)  # a quarter of the wealth is staked as would suit each
# No bet loses over this share of its wealth to the worst loss yet seen, or to one of REACH usual
# sizes.
MOST_LOST, REACH = 0.8, 6.0
RUINED = 1e-12  # what is left of a bet that a still larger loss has wiped out
RESTART_YEARS = 3  # half of the restarted bets begin within this time
CENTURY = 100
PATHS, STEPS = 4000, 750


class Bettor(NamedTuple):
    """What is fixed before the first value is seen."""

    size: float  # the expected root mean square of a value
    rates: Sequence[float]  # each bet's stake on a value of that size, as a share of its wealth
    worst: float = 0.0  # the largest loss that is known to be possible
    reach: float = REACH
    prior: float = 20  # how many values the expected size counts as

    @classmethod
    def on_returns(cls, volatility: float, per_year: float, worst: float = 0.0) -> "Bettor":
        """Return the bettor for returns with this yearly volatility."""
        root = math.sqrt(per_year)
        return cls(volatility / root, [sharpe / root for sharpe in SHARPES], worst)

    def sizes(self, values: Floats) -> Floats:
        """Return, for each value, the root mean square of those before it."""
        squares = self.prior * self.size**2 + _before(np.cumsum(values**2))
        return np.asarray(np.sqrt(squares / (self.prior + np.arange(len(values)))))

    def stakes(self, values: Floats) -> Floats:
        """Return what each bet (a row) stakes on each value, from the values before it alone."""
        sizes = self.sizes(values)
        worst = np.maximum(_before(np.maximum.accumulate(-values)), self.worst)
        most = MOST_LOST / np.maximum(worst, self.reach * sizes)
        return np.asarray(np.minimum(np.outer(self.rates, 1 / sizes), most))

    def wealths(self, values: Floats) -> Floats:
        """Return each bet's log wealth after each value."""
        return np.asarray(np.log(np.maximum(1 + self.stakes(values) * values, RUINED)).cumsum(1))


def _before(running: Floats) -> Floats:
    return np.append(0.0, running)[:-1]


def pooled(wealths: Floats) -> Floats:
    """Return the log of the bets' average wealth, which is the evidence."""
    return np.asarray(np.logaddexp.reduce(wealths, axis=0) - math.log(len(wealths)))


def restarted(wealths: Floats, per_year: float) -> Floats:
    """Return the log wealths if half of each bet's money is held back, and staked bit by bit.

    Good years then cannot hide an edge that has died since.
    """
    half_life = RESTART_YEARS * per_year
    held_back = 0.5 * half_life / (half_life + np.arange(wealths.shape[1]))
    staked = -np.diff(held_back, prepend=1)
    at_entry = np.pad(wealths, ((0, 0), (1, 0)))[:, :-1]
    in_play = wealths + np.logaddexp.accumulate(np.log(staked) - at_entry, axis=1)
    return np.asarray(np.logaddexp(in_play, np.log(held_back)))


class Alpha(NamedTuple):
    """A strategy's returns beyond what its market explains, and the bets that they are positive."""

    returns: Floats
    wealths: Floats

    @classmethod
    def of(cls, own: Floats, market: Floats, bettor: Bettor) -> "Alpha":
        """Test excess returns against the market's.

        Each bar is hedged with the beta of the bars before it. That lags when exposure rises, which
        would pay in a rising market. So whatever the lag has earned, against the beta of all the
        bars so far, is taken off again.
        """
        squares = np.cumsum(market**2)
        betas = np.divide(np.cumsum(own * market), squares, np.zeros(len(own)), where=squares > 0)
        # The first bars say too little to hedge with, so they are shrunk toward no hedge.
        past = _before(betas * squares / (squares + bettor.size**2))
        left = own - past * market
        staked = bettor.stakes(left) * market
        lag = betas * staked.cumsum(1) - (staked * past).cumsum(1)
        return cls(left, bettor.wealths(left) - np.maximum(lag, 0))


def years_to_reach(
    target: float, wealths: Floats, rates: Floats, sharpe: float, per_year: float
) -> float | None:
    """Return when the pooled log wealth is expected at `target`, or None if over a century away.

    `wealths` and `rates` are each bet's present ones, and `sharpe` is the true yearly ratio.
    """
    years = np.arange(0, CENTURY, 1 / 12)
    growth = rates * math.sqrt(per_year) * sharpe - rates**2 * per_year / 2
    reached = pooled(wealths[:, None] + np.outer(growth, years)) >= target
    return float(years[reached.argmax()]) if reached.any() else None


@cache
def deepest_drawdown(sharpe: float, years: float, chance: float) -> float:
    """Return the fall in log equity, in yearly volatilities, that is passed with this chance."""
    step = years / STEPS
    moves = np.random.default_rng(0).normal(sharpe * step, math.sqrt(step), (PATHS, STEPS))
    paths = np.pad(moves.cumsum(1), ((0, 0), (1, 0)))
    return float(np.quantile((np.maximum.accumulate(paths, 1) - paths).max(1), 1 - chance))
