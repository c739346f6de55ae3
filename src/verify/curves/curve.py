"""An equity curve, and its returns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from backtester.accounting.interest import Rates
from backtester.data.bar_table import Floats
from backtester.results.metrics import FLAT, annual_sharpe, excess_returns, periods_per_year
from backtester.results.result import Performance

# If the market leaves less than this share of a strategy's risk unexplained, the rest is rounding.
OWN_RISK = 0.02
FEWEST_FOR_BETA = 20


@dataclass(frozen=True, eq=False)
class Curve:
    """Equity at each close. The first is the starting equity, so there is one return fewer."""

    index: pd.DatetimeIndex
    equity: Floats
    per_year: float
    risk_free: Rates = 0.0
    stays_in_cash: bool = False  # it is known never to hold anything

    @classmethod
    def of(cls, run: Performance) -> "Curve":
        series, is_idle = run.equity, not run.portfolio.trade_log
        index = pd.DatetimeIndex(series.index)
        return cls(index, series.to_numpy(), periods_per_year(index), run.risk_free, is_idle)

    @cached_property
    def returns(self) -> Floats:
        return np.asarray(self.equity[1:] / self.equity[:-1] - 1)

    @cached_property
    def excess(self) -> Floats:
        """Net returns less the risk-free rate."""
        return excess_returns(self.equity, self.risk_free, self.index)

    @property
    def total_return(self) -> float:
        return float(self.equity[-1] / self.equity[0] - 1)

    @property
    def sharpe(self) -> float:
        """Annualised; NaN if the curve is flat."""
        return annual_sharpe(self.excess, self.per_year)

    def part(self, start: int = 0, stop: int | None = None) -> "Curve":
        """The points from `start` up to, but without, `stop`."""
        if not start and stop in (None, len(self.equity)):
            return self  # with the returns that it has already worked out
        return replace(self, index=self.index[start:stop], equity=self.equity[start:stop])

    def beta_to(self, market: "Curve") -> float:
        """The slope of its excess returns on the market's."""
        return _beta(*_beside(self.excess, market))

    def beyond(self, market: "Curve | None") -> Floats:
        """Excess returns less beta times the market's. Their mean is the alpha."""
        return beyond_market(self.excess, market)

    def beyond_past_beta(self, market: "Curve") -> Floats:
        """Like `beyond`, but each bar uses the beta that was measured on the bars before it.

        Beta over the whole run flatters a rule that buys more after a fall: it is high exactly in
        the runs where the market fell.
        """
        own, others = _beside(self.excess, market)
        products, squares = (np.append(0, np.cumsum(others * x)[:-1]) for x in (own, others))
        betas = np.divide(products, squares, out=np.zeros(len(own)), where=squares > 0)
        betas[:FEWEST_FOR_BETA] = self.beta_to(market)
        return np.asarray(own - betas * others)


def beyond_market(excess: Floats, market: Curve | None) -> Floats:
    """Return these excess returns, less the part that their beta to the market explains."""
    if market is None or len(excess) < 2:
        return excess
    own, others = _beside(excess, market)
    left = own - _beta(own, others) * others
    # A Sharpe ratio ignores scale, so a tiny remainder could otherwise score as a real edge.
    return left if left.std() > OWN_RISK * own.std() else np.zeros(len(left))


def _beta(own: Floats, others: Floats) -> float:
    if len(own) < 2 or not others.std() > FLAT:
        return 0.0
    centred = others - others.mean()
    return float((centred * own).sum() / (centred * centred).sum())


def _beside(excess: Floats, market: Curve) -> tuple[Floats, Floats]:
    """Return these excess returns and the market's. If the market's end first, zeros follow."""
    others = market.excess[: len(excess)]
    return excess, np.append(others, np.zeros(len(excess) - len(others)))
