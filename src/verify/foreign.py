"""Judge a curve from another engine. There is no code to probe, so it cannot pass."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from backtester import DataError, FixedBpsSlippage, FlatCommission, MarketData
from backtester.data.sheet import PRICES
from backtester.metrics import periods_per_year
from backtester.settings import Settings
from backtester.times import spell_time
from verify.case import DEFAULT_CASH, Case, Claims, earlier_of
from verify.certificates.documents import describe_strategy
from verify.certificates.issuing import issue
from verify.checks import CHECKS
from verify.curves.curve import Curve
from verify.report.report import Report
from verify.selection.trials import Tally

Dated: TypeAlias = "pd.Series[Any] | pd.DataFrame"

GONE = 1e-12  # stands for no equity at all, where a price is needed


def verify_equity(
    equity: Dated,
    *,
    baseline: "Dated | None" = None,
    n_trials: int | None = None,
    claims: Claims = None,
    risk_free: float = 0.0,
) -> Report:
    """Judge an account's value by time, net of costs. `baseline` is the market's price by time."""
    market = None if baseline is None else _series(baseline, "baseline")
    return _judge(_series(equity, "equity"), market, n_trials, claims, risk_free)


def verify_returns(
    returns: Dated,
    *,
    baseline: "Dated | None" = None,
    n_trials: int | None = None,
    claims: Claims = None,
    risk_free: float = 0.0,
) -> Report:
    """Judge simple returns by time (0.01 for 1%), net of costs. `baseline` is the market's."""
    own = _series(returns, "returns")
    start = own.index[0] - (own.index[1:] - own.index[:-1]).min()
    market = None
    if baseline is not None:
        market = _series(baseline, "baseline")
        market = _compounded(market[market.index >= own.index[0]], start, "baseline")
    return _judge(_compounded(own, start, "returns"), market, n_trials, claims, risk_free)


def _series(given: Any, name: str) -> "pd.Series[Any]":
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if not isinstance(given, pd.Series):
        raise DataError(f"{name} must be a pandas Series by time, not a {type(given).__name__}.")
    try:
        index = given.index.to_timestamp() if isinstance(given.index, pd.PeriodIndex) else None
        if index is None and pd.api.types.is_numeric_dtype(given.index):
            raise ValueError("its index counts rows")
        times = pd.to_datetime(given.index, format="ISO8601") if index is None else index
        series = pd.Series(given.to_numpy(float, na_value=np.nan), times).sort_index()
    except (TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{name} must hold numbers on a DatetimeIndex, but: {cause}.") from None
    series = series.loc[series.first_valid_index() : series.last_valid_index()]
    if series.index.hasnans or series.count() < 2:
        raise DataError(f"{name} needs two values or more, each with a time.")
    faults = {"a second": series.index.duplicated(), "no finite": ~np.isfinite(series.to_numpy())}
    for fault, rows in faults.items():
        if rows.any():
            when = spell_time(series.index[rows][0])
            raise DataError(f"{name} has {fault} value on {when}. Correct or drop that row.")
    return series


def _compounded(returns: "pd.Series[Any]", start: pd.Timestamp, name: str) -> "pd.Series[Any]":
    if returns.min() < -1 or returns.median() > 0.5:
        raise DataError(
            f"{name} runs from {returns.min():g} to {returns.max():g}, which are not simple "
            "returns. Divide percentages by 100, or pass an account's value to verify_equity."
        )
    growth = np.cumprod(np.append(1, 1 + returns))
    return pd.Series(growth * DEFAULT_CASH, returns.index.insert(0, start))


def _judge(
    equity: "pd.Series[Any]",
    market: "pd.Series[Any] | None",
    n_trials: int | None,
    claims: Claims,
    risk_free: float,
) -> Report:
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
    case = replace(Case.on(data, settings, None, claims, {}), tally=Tally(earlier_of(n_trials)))
    per_year = periods_per_year(data.index)
    curve = Curve(data.index, equity.to_numpy(), None, per_year, settings.risk_free)
    prices = None if market is None else _aligned(market, equity.index)
    baseline = None if prices is None else replace(curve, equity=prices)
    trials = case.tally.settle(data, [], 1, None)
    evidence = replace(case.evidence(), foreign=(curve, baseline), trials=trials)
    checks = tuple(check(evidence) for check in CHECKS)
    name, identity = str(equity.name or "equity curve"), describe_strategy(prices, {}, None)
    certificate = issue(name, identity, {}, case, evidence, checks)
    return Report(name, checks, None, {}, certificate, case=case)


def _aligned(market: "pd.Series[Any]", index: Any) -> Any:
    if (market.index.tz is None) != (index.tz is None):  # type: ignore[attr-defined]
        raise DataError("Only one of the curve and its baseline has a time zone. Localise both.")
    prices = market.reindex(index, method="ffill")
    if prices.isna().any() or market.index[-1] < index[-1] or (prices <= 0).any():
        span = f"{spell_time(index[0])} to {spell_time(index[-1])}"
        raise DataError(f"baseline must have a positive value from {span}, as the curve does.")
    return prices.to_numpy()
