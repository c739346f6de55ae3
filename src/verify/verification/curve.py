"""Judge a curve from another engine. There is no code to probe, so it cannot pass."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from backtester import DataError, FixedBpsSlippage, FlatCommission, MarketData
from backtester.accounting.interest import RatesLike
from backtester.core.times import format_time
from backtester.data.bar_table import PRICES
from backtester.isolation.lock import process_lock
from backtester.results.metrics import periods_per_year
from backtester.settings import Settings
from verify.checks import run_checks
from verify.curves.curve import Curve
from verify.identity.documents import describe_strategy
from verify.report.report import Report
from verify.verification.issue import issue
from verify.verification.request import DEFAULT_CASH, Claims, Request

Dated: TypeAlias = "pd.Series[Any] | pd.DataFrame"

GONE = 1e-12  # replaces an equity of zero, since a bar's price must be positive
FRESH = 0.6  # least share of times with a new baseline value; weekends alone stay above it


@process_lock
def verify_equity(
    equity: Dated,
    *,
    baseline: "Dated | None" = None,
    n_trials: int | None = None,
    claims: Claims = None,
    risk_free: "RatesLike | None" = None,
) -> Report:
    """Judge an equity curve from another engine.

    Args:
        equity: The account's value by time, net of costs.
        baseline: The market's price by time, to measure alpha against.
        n_trials: The number of variants tried, this one included.
        claims: Figures to hold it to, such as `{"sharpe": 1.2}`.
        risk_free: A yearly rate (0.04 for 4%), or a Series of them by date.

    Returns:
        A Report. There is no code to probe for look-ahead, so its verdict is never a pass.

    Raises:
        DataError: A series has gaps, repeated times or impossible values, or the baseline does
            not cover the curve.

    Example:
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import verify_equity
        >>> equity = random_walk(60).set_index("timestamp")["close"]
        >>> verify_equity(equity, n_trials=1).verdict.passed
        False
    """
    own = _series(equity, "equity")
    market = None if baseline is None else _baseline(baseline, own.index)
    return _judge(own, market, n_trials, claims, risk_free)


@process_lock
def verify_returns(
    returns: Dated,
    *,
    baseline: "Dated | None" = None,
    n_trials: int | None = None,
    claims: Claims = None,
    risk_free: "RatesLike | None" = None,
) -> Report:
    """Judge a series of returns from another engine.

    Args:
        returns: Simple returns by time (0.01 for 1%), net of costs.
        baseline: The market's simple returns by time, to measure alpha against.
        n_trials: The number of variants tried, this one included.
        claims: Figures to hold it to, such as `{"sharpe": 1.2}`.
        risk_free: A yearly rate (0.04 for 4%), or a Series of them by date.

    Returns:
        A Report. There is no code to probe for look-ahead, so its verdict is never a pass.

    Raises:
        DataError: A series has gaps, repeated times or impossible values, or the baseline does
            not cover the curve.

    Example:
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import verify_returns
        >>> equity = random_walk(60).set_index("timestamp")["close"]
        >>> verify_returns(equity.pct_change(), n_trials=1).verdict.passed
        False
    """
    own = _series(returns, "returns")
    start = own.index[0] - (own.index[1:] - own.index[:-1]).min()
    market = None
    if baseline is not None:
        market = _baseline(baseline, own.index)
        # Compounding would take the missing returns for zeros. pct_change() loses only the first.
        if market.index[0] > own.index[1]:
            raise _not_covered(own.index)
        market = _compounded(market[market.index > start], start, "baseline")
    return _judge(_compounded(own, start, "returns"), market, n_trials, claims, risk_free)


def _series(given: Any, name: str) -> "pd.Series[Any]":
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if not isinstance(given, pd.Series):
        raise DataError(f"{name} must be a pandas Series by time, not a {type(given).__name__}.")
    try:
        index = _ends(given.index) if isinstance(given.index, pd.PeriodIndex) else None
        if index is None and pd.api.types.is_numeric_dtype(given.index):
            raise ValueError("its index counts rows")
        times = pd.to_datetime(given.index, format="ISO8601") if index is None else index
        series = pd.Series(given.to_numpy(float, na_value=np.nan), times, name=given.name)
        series = series.sort_index()
    except (TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{name} must hold numbers on a DatetimeIndex, but: {cause}.") from None
    series = series.loc[series.first_valid_index() : series.last_valid_index()]
    if series.index.hasnans or series.count() < 2:
        raise DataError(f"{name} needs two values or more, each with a time.")
    faults = {"a second": series.index.duplicated(), "no finite": ~np.isfinite(series.to_numpy())}
    for fault, rows in faults.items():
        if rows.any():
            when = format_time(series.index[rows][0])
            raise DataError(f"{name} has {fault} value on {when}. Correct or drop that row.")
    return series


def _ends(periods: pd.PeriodIndex) -> pd.DatetimeIndex:
    """Date each period by its last day, which is when its figure is known."""
    starts, last_days = periods.to_timestamp(), periods.to_timestamp(how="end").normalize()
    return starts.where(starts > last_days, last_days)


def _baseline(given: Any, index: Any) -> "pd.Series[Any]":
    market = _series(given, "baseline")
    times: Any = market.index
    if (times.tz is None) != (index.tz is None):
        raise DataError("Only one of the curve and its baseline has a time zone. Localise both.")
    days = times.tz_localize(None).normalize()
    if not (index.is_normalized and days.is_unique) or times.isin(index).any():
        return market
    # Match daily closes by date. Matched by time, midnight would get the previous day's close.
    return market.set_axis(days.tz_localize(index.tz, ambiguous=True, nonexistent="shift_forward"))


def _not_covered(index: Any) -> DataError:
    span = f"{format_time(index[0])} to {format_time(index[-1])}"
    return DataError(f"baseline must have a value from {span}, as the curve does.")


def _compounded(returns: "pd.Series[Any]", start: pd.Timestamp, name: str) -> "pd.Series[Any]":
    if returns.min() < -1 or returns.median() > 0.5:
        raise DataError(
            f"{name} runs from {returns.min():g} to {returns.max():g}, which are not simple "
            "returns. Divide percentages by 100, or pass an account's value to verify_equity."
        )
    growth = np.cumprod(np.append(1, 1 + returns))
    return pd.Series(growth * DEFAULT_CASH, returns.index.insert(0, start), name=returns.name)


def _judge(
    equity: "pd.Series[Any]",
    market: "pd.Series[Any] | None",
    n_trials: int | None,
    claims: Claims,
    risk_free: "RatesLike | None",
) -> Report:
    # A ruined account ends at the first of its last zeros.
    equity = equity.iloc[: len(np.trim_zeros(equity.to_numpy(), "b")) + 1]
    if equity.iloc[0] <= 0 or (equity.iloc[:-1] <= 0).any():
        raise DataError(
            "equity must stay above zero until its last value. For profits, add the starting "
            "cash; for returns, use verify_returns."
        )
    # The curve stands in for the bars, so that the certificate hashes it as it would them.
    columns = dict.fromkeys(PRICES, equity.clip(lower=GONE))
    data = MarketData(pd.DataFrame(columns), symbol="equity")
    free = FlatCommission(0), FixedBpsSlippage(0)
    settings = Settings.checked(DEFAULT_CASH, *free, {"risk_free": risk_free})
    request = Request.on(data, settings, {"n_trials": n_trials, "claims": claims})
    per_year = periods_per_year(data.index)
    curve = Curve(data.index, equity.to_numpy(), per_year, settings.risk_free)
    prices = None if market is None else _aligned(market, equity.index)
    baseline = None if prices is None else replace(curve, equity=prices)
    trials = replace(request.trial_counter, journal=None).settle(data, [], 1, None)
    evidence = replace(request.evidence(), foreign=(curve, baseline), trials=trials)
    checks = run_checks(evidence)
    name = equity.name if isinstance(equity.name, str) and equity.name else "equity curve"
    identity = describe_strategy(prices, {}, None)
    certificate = issue(name, identity, {}, request, evidence, checks)
    return Report(name, checks, None, {}, certificate, tested=request.tested, market=prices)


def _aligned(market: "pd.Series[Any]", index: Any) -> Any:
    """Return the market's latest price at each of the curve's times."""
    latest = market.index.searchsorted(index, "right") - 1
    if latest[0] < 0 or market.index[-1] <= index[-2]:
        raise _not_covered(index)
    if (prices := market.to_numpy()[latest]).min() <= 0:
        raise DataError("baseline must stay above zero. For returns, use verify_returns.")
    # A stale baseline looks uncorrelated with the curve, so market drift would pass for alpha.
    if (fresh := np.diff(latest) > 0).mean() < FRESH:
        raise DataError(
            f"baseline has a new value at only {fresh.mean():.0%} of the curve's times. "
            "Give a finer one, or resample the curve to match it."
        )
    return prices
