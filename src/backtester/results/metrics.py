"""Performance figures. docs/reference/metrics.md gives each formula."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from backtester.accounting.interest import Rates, cash_returns
from backtester.accounting.portfolio import Portfolio
from backtester.core.money import ZERO, exact
from backtester.core.times import DAY, local_days, to_nanos
from backtester.data.bar_table import Floats
from backtester.results.positions import traded_by_bar, trip_profits

YEAR = 365.25 * DAY
# Returns whose spread is below this are a constant plus float rounding.
FLAT = 1e-14


@dataclass(frozen=True)
class Metrics:
    """The performance figures of a run. Ratios are floats, NaN where undefined. Money is Decimal.

    Attributes:
        total_return: Final equity over the starting cash, less 1.
        cagr: The same growth as a yearly compound rate.
        volatility: The yearly standard deviation of returns.
        sharpe: The yearly Sharpe ratio of returns in excess of `risk_free`.
        max_drawdown: The largest fall from a peak, as a positive fraction.
        max_drawdown_duration: The longest time spent below a peak.
        trade_count: The number of fills.
        total_costs: Commission, slippage and borrow fees together.
        commission: The fees paid, taxes included.
        slippage: The money lost to slippage.
        borrow: The fees paid for short positions, and the interest on a margin loan.
        periods_per_year: The number of bars in a year, by which figures are annualised.
        interest: The interest earned on cash.
        sortino: As `sharpe`, but only returns below `risk_free` count as risk.
        calmar: `cagr` over `max_drawdown`.
        turnover: How many times a year the account is traded: half of purchases plus sales.
        win_rate: The share of closed round trips that made a profit.
        profit_factor: What the winning round trips made, over what the others lost.
        funding: What perpetuals paid in funding, less what they received.

    Example:
        >>> from backtester import BuyAndHold, Engine, FixedBpsSlippage, FlatCommission
        >>> from backtester.data.synthetic import random_walk
        >>> costs = {"fees": FlatCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> result = Engine(random_walk(20), BuyAndHold(), initial_cash=10_000, **costs).run()
        >>> result.metrics.commission, result.metrics.periods_per_year
        (Decimal('1'), 252.0)
    """

    total_return: float
    cagr: float
    volatility: float
    sharpe: float
    max_drawdown: float
    max_drawdown_duration: pd.Timedelta
    trade_count: int
    total_costs: Decimal
    commission: Decimal
    slippage: Decimal
    borrow: Decimal
    periods_per_year: float
    interest: Decimal
    sortino: float = math.nan
    calmar: float = math.nan
    turnover: float = math.nan
    win_rate: float = math.nan
    profit_factor: float = math.nan
    funding: Decimal = ZERO

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Metrics) and self._figures() == other._figures()

    def __hash__(self) -> int:
        return hash(self._figures())

    def _figures(self) -> tuple[object, ...]:
        """Return the figures with None for each NaN, so that equal runs compare equal."""
        return tuple(value if value == value else None for value in vars(self).values())


@exact
def measure(equity: "pd.Series[Any]", portfolio: Portfolio, risk_free: Rates) -> Metrics:
    """Compute the metrics. `equity` starts at the initial cash, as the first bar has no fills."""
    index, values = pd.DatetimeIndex(equity.index), equity.to_numpy()
    figures = return_figures(values, index, risk_free)
    commission, slippage = portfolio.ledger.commission, portfolio.ledger.slippage
    profits = np.fromiter(map(float, trip_profits(portfolio.ledger)), float)
    traded = traded_by_bar(portfolio.ledger, index)[1:] / values[:-1]
    return Metrics(
        **figures,
        trade_count=portfolio.ledger.trade_count,
        total_costs=commission + slippage + portfolio.borrow_paid,
        commission=commission,
        slippage=slippage,
        borrow=portfolio.borrow_paid,
        interest=portfolio.interest,
        turnover=_ratio(traded.sum() / 2, len(traded)) * figures["periods_per_year"],
        funding=sum((-e.cash for e in portfolio.adjustments if e.kind == "funding"), ZERO),
        win_rate=_ratio((profits > 0).sum(), len(profits)),
        profit_factor=_ratio(profits.clip(min=0).sum(), -profits.clip(max=0).sum()),
    )


def return_figures(equity: Floats, index: pd.DatetimeIndex, risk_free: Rates) -> dict[str, Any]:
    """Return the metrics that an equity curve alone gives, by their names."""
    per_year, returns = periods_per_year(index), equity[1:] / equity[:-1] - 1
    spread = float(returns.std(ddof=1)) if len(returns) > 1 else math.nan
    growth, excess = float(equity[-1] / equity[0]), excess_returns(equity, risk_free, index)
    yearly, deepest = cagr(growth, index[0], index[-1]), float(drawdowns(equity).max())
    return {
        "total_return": growth - 1,
        "cagr": yearly,
        "volatility": spread * math.sqrt(per_year),
        "sharpe": annual_sharpe(excess, per_year),
        "sortino": annual_sortino(excess, per_year),
        "calmar": _ratio(yearly, deepest),
        "max_drawdown": deepest,
        "max_drawdown_duration": longest_drawdown(equity, index),
        "periods_per_year": per_year,
    }


def _ratio(part: float, whole: float) -> float:
    return float(part) / float(whole) if whole > FLAT else math.nan


def excess_returns(equity: Floats, risk_free: Rates, index: pd.DatetimeIndex) -> Floats:
    """Each bar's return, less what cash earned over the same time."""
    on_cash = cash_returns(risk_free, index) if risk_free else 0.0
    return np.asarray(equity[1:] / equity[:-1] - 1 - on_cash)


def annual_sharpe(excess: Floats, per_year: float) -> float:
    spread = float(excess.std(ddof=1)) if len(excess) > 1 else math.nan
    return float(excess.mean()) / spread * math.sqrt(per_year) if spread > FLAT else math.nan


def annual_sortino(excess: Floats, per_year: float) -> float:
    if len(excess) < 2:
        return math.nan
    downside = math.sqrt(np.mean(excess.clip(max=0) ** 2))
    return _ratio(excess.mean() * math.sqrt(per_year), downside)


def rolling_figures(excess: Floats, market: Floats, per_year: float, bars: int) -> pd.DataFrame:
    """Return the `sharpe` and `beta` of the last `bars` excess returns, at each close."""
    own, theirs = (pd.Series(np.append(np.nan, returns)) for returns in (excess, market))
    theirs, window = theirs.reindex(own.index), own.rolling(bars)

    def deviation(returns: "pd.Series[Any]") -> "pd.Series[Any]":
        """A running variance keeps a trace of the returns that have left its window."""
        window = returns.rolling(bars)
        return window.std().where(window.max() - window.min() > FLAT)

    sharpe = window.mean() / deviation(own) * math.sqrt(per_year)
    return pd.DataFrame({"sharpe": sharpe, "beta": window.cov(theirs) / deviation(theirs) ** 2})


def cagr(growth: float, start: pd.Timestamp, end: pd.Timestamp) -> float:
    years = calendar_years(start, end)
    if years == 0:
        return math.nan
    try:
        return math.pow(max(growth, 0), 1 / years) - 1
    except OverflowError:
        return math.inf


def calendar_years(start: pd.Timestamp, end: pd.Timestamp) -> float:
    """Return the whole years between two times, plus the fraction of the year in progress."""
    start, end = (stamp.tz_convert(None) if stamp.tz else stamp for stamp in (start, end))
    whole = end.year - start.year
    whole -= start + pd.DateOffset(years=whole) > end
    last, following = (start + pd.DateOffset(years=years) for years in (whole, whole + 1))
    return whole + (end - last) / (following - last)


def drawdowns(equity: Floats) -> Floats:
    return np.asarray(1 - equity / np.maximum.accumulate(equity))


def longest_drawdown(equity: Floats, index: pd.DatetimeIndex) -> pd.Timedelta:
    """From a peak until equity is back at it, or until the last bar if it never is."""
    times, under = to_nanos(index), drawdowns(equity) > 0
    peaks = np.maximum.accumulate(np.where(under, times[0], times))
    spans = (times[1:] - peaks[:-1])[under[1:] | under[:-1]]
    return pd.Timedelta(int(spans.max(initial=0)))


def periods_per_year(index: pd.DatetimeIndex) -> float:
    """Return the number of bars in a year.

    A conventional figure such as 252 is used when the actual count is within 5% of it, or when the
    bars are too few to count.
    """
    if len(index) < 2:
        return math.nan
    times = to_nanos(index)
    steps, span = np.diff(times), int(times[-1] - times[0])
    counted, step = len(steps) * YEAR / span, float(np.median(steps))
    if step >= 5 * DAY:
        usual = [52, 12, 4, 1]
        conventional = min(usual, key=lambda count: abs(math.log(count * step / YEAR)))
    else:
        days = local_days(index) // DAY
        weekdays = set(np.flatnonzero(np.bincount((days + 3) % 7)).tolist())
        round_the_clock = step < DAY and (steps[np.diff(days) > 0] == step).any()
        never_closes = (
            step != DAY and (steps == step).all() and days[0] < days[-1] and len(steps) > 2
        )
        trades_weekends = {5, 6} <= weekdays or never_closes
        if round_the_clock or (step > DAY and len(steps) > 2):
            bars_a_day = DAY / step
        else:
            bars_a_day = float(np.median(np.unique(days, return_counts=True)[1]))
        conventional = round((365 if trades_weekends else 252) * bars_a_day)
    too_few = span < 90 * DAY and step < 5 * DAY
    return float(conventional) if too_few or abs(counted / conventional - 1) < 0.05 else counted
