"""The 22 standard signals, each signed so that higher predicts a higher return."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtester.core.errors import UsageError
from backtester.data.bar_table import Floats, Positions
from backtester.data.files import ReadOptions
from verify.fingerprints.panels import MONTH, YEAR, Accounts, Panel
from verify.fingerprints.tables import typed

FAMILIES = {
    "value": ("book_to_market", "earnings_yield", "cash_flow_yield", "sales_to_price"),
    "quality": ("gross_profitability", "roe", "operating_margin", "accruals"),
    "investment": ("asset_growth", "net_share_issuance"),
    "liquidity": ("turnover_1m", "amihud_illiquidity", "liquidity_shock"),
    "momentum": ("mom_12_1", "mom_6_1", "mom_residual_12_1", "trend_200d"),
    "reversal": ("mom_1m_reversal", "max_ret_1m"),
    "volatility": ("vol_60d", "idio_vol_60d", "beta_252d"),
}
FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}
SIGNALS = tuple(FAMILY_OF)
FILING_SIGNALS = SIGNALS[:11]
"""The names of the signals that read the filings."""
PRICE_SIGNALS = SIGNALS[11:]
"""The names of the signals that need no filings."""
NEEDS = {
    "book_to_market": ("equity", "shares"),
    "earnings_yield": ("net_income", "shares"),
    "cash_flow_yield": ("operating_cash_flow", "shares"),
    "sales_to_price": ("revenue", "shares"),
    "gross_profitability": ("gross_profit", "assets"),
    "roe": ("net_income", "equity"),
    "operating_margin": ("operating_income", "revenue"),
    "accruals": ("net_income", "operating_cash_flow", "assets"),
    "asset_growth": ("assets",),
    "net_share_issuance": ("shares",),
    "turnover_1m": ("volume", "shares"),
    "amihud_illiquidity": ("volume",),
    "liquidity_shock": ("volume",),
}
COVERAGE = 0.8  # the share of a window's bars needed, so a short halt does not blank a year


def standard_signals(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Compute the 22 standard signals, each signed so that higher predicts a higher return.

    A filing counts from the first bar after its `filed` date.

    Args:
        tables: "prices" and, for the filing signals, "filings", as docs/guides/fingerprints.md
            describes them.

    Returns:
        A column for each signal, and a row for each (date, symbol) in the prices. A value is NaN
        where an input is missing.

    Raises:
        UsageError: If there is no "prices" table.
        DataError: If a table lacks a column or cannot be read.

    Example:
        >>> from verify.fingerprints import standard_signals, synthetic_market
        >>> signals = standard_signals(synthetic_market(firms=10, members=5, years=1))
        >>> list(signals.index.names), len(signals.columns)
        (['date', 'symbol'], 22)
    """
    if "prices" not in tables:
        raise UsageError('tables must be a dict of DataFrames, with at least "prices".')
    # Typed but not checked, since a probe may hand over shuffled values.
    panel = Panel.of(typed("prices", tables["prices"], ReadOptions(), "prices"))
    rows = np.arange(len(panel.days))
    signals = price_signals(panel, rows)
    if "filings" in tables:
        filings = typed("filings", tables["filings"], ReadOptions(), "filings")
        signals |= filing_signals(panel, Accounts(filings, panel, "filed"), rows)
    day, symbol = np.nonzero(panel.trades)
    index = pd.MultiIndex.from_arrays(
        [panel.days[day], panel.symbols[symbol]], names=["date", "symbol"]
    )
    frame = pd.DataFrame({name: values[day, symbol] for name, values in signals.items()}, index)
    return frame.reindex(columns=list(SIGNALS))


def price_signals(panel: Panel, rows: Positions) -> dict[str, Floats]:
    """Return each price signal on the days at `rows`. The market is all symbols' mean return."""
    level = pd.DataFrame(panel.level).ffill()
    returns = pd.DataFrame(panel.level) / level.shift() - 1
    # Added one by one, so that symbols that list later do not change the rounding.
    total = np.nancumsum(returns.to_numpy(), axis=1)[:, -1:]
    average = _over(total, np.asarray(returns.count(axis=1), float)[:, None])
    market = pd.DataFrame(np.where(returns.notna(), average, np.nan))
    dollars = pd.DataFrame(panel.close * panel.volume)

    def ago(bars: int) -> Floats:
        return level.shift(bars).to_numpy()[rows]

    def mean(values: pd.DataFrame, bars: int) -> Floats:
        return np.asarray(_window(values, bars).mean())[rows]

    def moments(bars: int) -> tuple[Floats, Floats, Floats]:
        """Sample variances of the stock and the market, and their covariance."""
        r, m = mean(returns, bars), mean(market, bars)
        count = np.asarray(_window(returns, bars).count())[rows]
        unbias = _over(count, count - 1)
        return (
            unbias * (mean(returns * returns, bars) - r * r),
            unbias * (mean(market * market, bars) - m * m),
            unbias * (mean(returns * market, bars) - r * m),
        )

    def summed(values: pd.DataFrame) -> Floats:
        return np.asarray(_window(values.shift(MONTH), YEAR - MONTH).sum())[rows]

    _, market_variance, covariance = moments(YEAR)
    beta = _over(covariance, market_variance)
    own, common, shared = moments(60)
    impact = returns.abs() / dollars.where(dollars > 0)
    return {
        "amihud_illiquidity": np.log1p(mean(impact, MONTH)),
        "liquidity_shock": np.log(_positive(_over(mean(dollars, MONTH), mean(dollars, YEAR)))),
        "mom_12_1": _over(ago(MONTH), ago(YEAR)) - 1,
        "mom_6_1": _over(ago(MONTH), ago(YEAR // 2)) - 1,
        "mom_residual_12_1": summed(returns) - beta * summed(market),
        "trend_200d": _over(ago(0), mean(level, 200)) - 1,
        "mom_1m_reversal": 1 - _over(ago(0), ago(MONTH)),
        "max_ret_1m": -np.asarray(_window(returns, MONTH).max())[rows],
        "vol_60d": -np.sqrt(np.maximum(own, 0)),
        "idio_vol_60d": -np.sqrt(np.maximum(own - 2 * beta * shared + beta**2 * common, 0)),
        "beta_252d": -beta,
    }


def filing_signals(panel: Panel, accounts: Accounts, rows: Positions) -> dict[str, Floats]:
    def known(name: str, ago: int = 0) -> Floats:
        return accounts.known(name, rows - ago)

    shares, assets, equity = known("shares"), known("assets"), known("equity")
    income, cash_flow, revenue = known("net_income"), known("operating_cash_flow"), known("revenue")
    cap = panel.close[rows] * shares
    volume = np.asarray(_window(pd.DataFrame(panel.volume), MONTH).mean())[rows]
    return {
        "book_to_market": _over(_positive(equity), cap),
        "earnings_yield": _over(income, cap),
        "cash_flow_yield": _over(cash_flow, cap),
        "sales_to_price": _over(revenue, cap),
        "gross_profitability": _over(known("gross_profit"), assets),
        "roe": _over(income, equity),
        "operating_margin": _over(known("operating_income"), revenue),
        "accruals": _over(cash_flow - income, assets),
        "asset_growth": 1 - _over(assets, known("assets", YEAR)),
        "net_share_issuance": 1 - _over(shares, known("shares", YEAR)),
        "turnover_1m": -_over(volume, shares),
    }


def _window(values: pd.DataFrame, bars: int) -> Any:
    return values.rolling(bars, min_periods=math.ceil(COVERAGE * bars))


def _positive(values: Floats) -> Floats:
    return np.where(values > 0, values, np.nan)


def _over(top: Floats, bottom: Floats) -> Floats:
    return top / _positive(bottom)
