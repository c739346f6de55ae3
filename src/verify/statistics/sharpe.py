"""The Probabilistic and Deflated Sharpe ratios of Bailey and López de Prado.

Every Sharpe ratio here is per bar, not annualised.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from backtester.data.sheet import Floats
from backtester.metrics import FLAT

NORMAL = NormalDist()


@dataclass(frozen=True)
class Moments:
    bars: int
    sharpe: float
    skew: float = 0.0
    kurtosis: float = 3.0  # raw, not excess

    @classmethod
    def of(cls, returns: Floats) -> "Moments | None":
        """None where a Sharpe ratio's error cannot be estimated."""
        if len(returns) < 3 or not returns.std(ddof=1) > FLAT:
            return None
        centred = returns - returns.mean()
        m2, m3, m4 = (float(np.mean(centred**power)) for power in (2, 3, 4))
        sharpe = float(returns.mean() / returns.std(ddof=1))
        moments = cls(len(returns), sharpe, m3 / m2**1.5, m4 / m2**2)
        return moments if moments.variance_factor > 0 else None

    @property
    def variance_factor(self) -> float:
        """The variance of the estimated Sharpe ratio, times bars - 1."""
        return 1 - self.skew * self.sharpe + (self.kurtosis - 1) / 4 * self.sharpe**2


def probabilistic_sharpe(moments: Moments, benchmark: float = 0.0) -> float:
    """The confidence that the true Sharpe ratio is above `benchmark`."""
    error = math.sqrt(moments.variance_factor / (moments.bars - 1))
    return NORMAL.cdf((moments.sharpe - benchmark) / error)


def expected_maximum(trials: float) -> float:
    """Of this many standard normal draws; floored at zero, where the approximation dips below."""
    if trials <= 1:
        return 0.0
    near, far = (-NORMAL.inv_cdf(1 / (trials * scale)) for scale in (1, math.e))
    return max(0.0, (1 - np.euler_gamma) * near + np.euler_gamma * far)


def deflated_sharpe(moments: Moments, trials: float, variance: float | None = None) -> float:
    """The confidence of beating the best of `trials` unskilled tries.

    `variance` is that of the trials' Sharpe ratios; by default, that of pure sampling noise.
    """
    variance = 1 / (moments.bars - 1) if variance is None else variance
    return probabilistic_sharpe(moments, math.sqrt(variance) * expected_maximum(trials))
