"""The market that a strategy's skill is measured against."""

from dataclasses import replace

import numpy as np

from backtester import MarketData, Perpetual, Result
from backtester.accounting.interest import cash_returns
from backtester.results.result import opening_symbols
from backtester.settings import Settings
from verify.curves.curve import Curve
from verify.tables.restated import restated


def market_of(result: Result, baseline: Curve) -> Curve:
    """Return the baseline, or an equal-weighted market if the run trades a symbol outside it.

    Buy-and-hold owns only the symbols of the first bar. The drift of a symbol that lists later
    would otherwise pass as skill. So would a contract's, once it has expired or its funding has
    drained buy-and-hold.
    """
    data, settings = result.inputs.data, result.settings
    if settings.instruments and not settings.baseline:
        return equal_parts(data, settings, baseline)
    omitted = set(data.symbols) - set(opening_symbols(data, settings.first_bar(data)))
    if settings.baseline or not omitted:
        return baseline
    if omitted.isdisjoint(trade.fill.symbol for trade in result.portfolio.trade_log):
        return baseline
    return equal_parts(data, settings, baseline)


def equal_parts(data: MarketData, settings: Settings, baseline: Curve) -> Curve:
    """Return the curve of holding all listed symbols in equal weights, on the baseline's times."""
    first, schedule = settings.first_bar(data), settings.schedule(data)
    total, listed, on_cash = np.zeros((3, len(data.timeline)))
    on_cash[first + 1 :] = cash_returns(settings.risk_free, data.index[first:])
    for symbol, symbol_bars in data.by_symbol.items():
        contract = settings.account_terms.contracts.get(symbol)
        closes = restated(data, symbol, schedule, contract)["close"]
        rows = data.timeline.searchsorted(symbol_bars.times)
        total[rows[1:]] += closes[1:] / closes[:-1] - 1
        listed[rows[0] + 1 : rows[-1] + 1] += 1
        if contract:  # the money behind it stays in cash
            total[rows[0] + 1 : rows[-1] + 1] += on_cash[rows[0] + 1 : rows[-1] + 1]
        if isinstance(contract, Perpetual):
            funding = contract.funding.during(data, symbol)
            bars = funding.moments(data, symbol).last // 2
            np.subtract.at(total, rows[bars], funding.rates * (bars > 0))
    scored = slice(first, first + len(baseline.equity))
    growth = np.cumprod(1 + (total / np.maximum(listed, 1))[scored])
    equity = baseline.equity[0] * growth / growth[0]
    return replace(baseline, equity=equity, stays_in_cash=not listed[scored].any())
