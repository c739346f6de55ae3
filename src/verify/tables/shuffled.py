"""The real bars in a random order, which keeps their drift, beta and correlation."""

from dataclasses import dataclass, replace

import numpy as np

from backtester import Delisting, Future, MarketData, Perpetual
from backtester.core.money import WIDE, ZERO, to_number
from backtester.data.actions import Actions
from backtester.data.bar_table import PRICES, BarTable, Floats, Positions
from backtester.markets.funding import Funding
from backtester.markets.instruments import Contract
from backtester.settings import Settings
from verify.tables.columns import is_adjusted_close, owners_of
from verify.tables.restated import restated

Bars = dict[str, dict[str, Floats]]  # by symbol and field

DIGITS = 7  # significant digits; rounded prices are much faster in the Decimal ledger
UNITS = (0.5, 0.25, 0.125)  # under 1, so that the cash still pays for a fixed number of shares


@dataclass(frozen=True)
class Shuffled:
    """Whole bars move, with their gap, range and volume, in the same order for every symbol.

    The calendar and the extra columns stay where they are. Splits, dividends and roll gaps are
    restated into the prices, since their bars move. Funding moves with its bar, so it is tested as
    any other return is. The bars before `first`, a position in the timeline, stay as warm-up.
    """

    seed: tuple[int, int]
    first: int
    without_alpha: bool = False  # each symbol earns only what its beta explains
    at_real_levels: bool = False  # prices keep their real average and range, not their last value
    redenominated: bool = False  # each symbol is quoted in another unit

    def apply(self, data: MarketData, settings: Settings) -> tuple[MarketData, Settings]:
        rng, source = np.random.default_rng(self.seed), np.arange(len(data.timeline))
        rng.shuffle(source[self.first :])
        schedule, contracts = settings.schedule(data), dict(settings.instruments or {})
        bars = {s: restated(data, s, schedule, contracts.get(s)) for s in data.symbols}
        alphas = _alphas(data, bars) if self.without_alpha else dict.fromkeys(bars, 0.0)
        values = {}
        for symbol, symbol_bars in data.by_symbol.items():
            order = self._order(data.timeline.searchsorted(symbol_bars.times), source)
            values[symbol] = _replayed(bars[symbol], order, alphas[symbol])
            if symbol in contracts:
                contracts[symbol] = _reordered(contracts[symbol], data, symbol, order)
        if self.at_real_levels:
            values = _at_the_levels_of(bars, values)
        for at, (symbol, own) in enumerate(values.items()):
            unit = UNITS[at % len(UNITS)] if self.redenominated else 1
            if contract := contracts.get(symbol):
                contract = contracts[symbol] = _in_units_of(unit, contract)
            volume = own["volume"] if contract else own["volume"] / unit
            own = {field: own[field] * unit for field in PRICES} | {"volume": volume}
            values[symbol] = _rounded(own, data.by_symbol[symbol].lift * unit, contract)
        delistings = [
            _at_the_same_discount(action, data, values[action.symbol]["close"][-1])
            for action in settings.actions.all
            if isinstance(action, Delisting)
        ]
        # A kill switch would end the unlucky runs early, and so bias the scores.
        limits = settings.limits and replace(
            settings.limits, max_drawdown=None, max_daily_loss=None
        )
        settings = replace(settings, actions=Actions(delistings), limits=limits, on_reject="record")
        settings = replace(settings, instruments=contracts or None)
        return MarketData.of_bar_table(_rewritten(data.bar_table, values)), settings

    def _order(self, ticks: Positions, source: Positions) -> Positions:
        """Return which of a symbol's bars goes in each place.

        The first stays where it is, and every bar is used once.
        """
        bar_at = np.zeros(len(source), np.intp)  # zero too where the symbol has no bar
        bar_at[ticks] = np.arange(len(ticks))
        order = bar_at[source[ticks]]
        lacking = order == 0
        order[0], lacking[0] = 0, False
        spare = np.flatnonzero(np.bincount(order, minlength=len(ticks)) == 0)
        # Fill the gaps in the order of `source`, which is random but leaves the warm-up in place.
        order[lacking] = spare[np.argsort(source[ticks[spare]])]
        return order


def _alphas(data: MarketData, bars: Bars) -> dict[str, float]:
    """Return each symbol's alpha per bar, against an equal-weighted market of all the symbols."""
    returns = np.full((len(bars), len(data.timeline)), np.nan)
    for row, (symbol, symbol_bars) in zip(returns, data.by_symbol.items(), strict=True):
        closes = bars[symbol]["close"]
        row[data.timeline.searchsorted(symbol_bars.times[1:])] = closes[1:] / closes[:-1] - 1
    listed = ~np.isnan(returns)
    market = np.nansum(returns, axis=0) / listed.sum(axis=0).clip(1)
    return {
        symbol: float(np.polyfit(market[has], own[has], 1)[1]) if market[has].std() > 0 else 0.0
        for symbol, own, has in zip(bars, returns, listed, strict=True)
        if has.any()
    } | {symbol: 0.0 for symbol, has in zip(bars, listed, strict=True) if has.sum() < 3}


def _replayed(bars: dict[str, Floats], order: Positions, alpha: float) -> dict[str, Floats]:
    closes = bars["close"]
    before = np.append(closes[0], closes[:-1] * (1 + alpha))
    ratios = {field: (bars[field] / before)[order] for field in PRICES}
    levels = closes[0] * np.append(1, np.cumprod(ratios["close"])[:-1])
    return {f: levels * ratio for f, ratio in ratios.items()} | {"volume": bars["volume"][order]}


def _at_the_levels_of(real: Bars, shuffled: Bars) -> Bars:
    """Rescale the shuffled log prices to the mean and spread of the real ones.

    A price level that was read off a chart then fits the shuffle too. All symbols are stretched by
    the same factor, which keeps their betas.
    """
    wanted, found = (
        {symbol: np.log(own["close"]) for symbol, own in bars.items()} for bars in (real, shuffled)
    )
    spreads = [sum(logs.var() for logs in each.values()) for each in (wanted, found)]
    stretch = np.sqrt(spreads[0] / spreads[1]) if spreads[1] else 1.0
    return {
        symbol: own
        | {
            f: np.exp(wanted[symbol].mean() + stretch * (np.log(own[f]) - found[symbol].mean()))
            for f in PRICES
        }
        for symbol, own in shuffled.items()
    }


def _rounded(bars: dict[str, Floats], lift: float, contract: Contract | None) -> dict[str, Floats]:
    """Take the lift off and round. Prices between ticks would make fills dearer than real ones."""
    places = min(DIGITS - 1 - int(np.floor(np.log10(bars["low"].min()))), 300)
    prices = {field: bars[field] - lift for field in PRICES}
    if contract and contract.tick:
        tick, places = float(contract.tick), max(-int(contract.tick.as_tuple().exponent), 0)
        least = -np.inf if lift else 1
        prices = {field: np.rint(own / tick).clip(least) * tick for field, own in prices.items()}
    return bars | {field: own.round(places) for field, own in prices.items()}


def _reordered(contract: Contract, data: MarketData, symbol: str, order: Positions) -> Contract:
    """Return the contract for bars in this order: rolls lose their gaps, and funding moves."""
    if isinstance(contract, Future):
        return contract.changed(rolls=dict.fromkeys(contract.rolls, ZERO))
    assert isinstance(contract, Perpetual)
    funding, times = contract.funding.during(data, symbol), data.by_symbol[symbol].times
    bars = funding.moments(data, symbol).last // 2
    moved = funding.times - times[bars] + times[np.argsort(order)[bars]]
    return contract.changed(funding=Funding(moved, funding.rates, funding.is_utc))


def _in_units_of(unit: float, contract: Contract) -> Contract:
    """Return the same contract, for prices that are multiplied by `unit`."""
    factor = to_number(unit, "A unit")
    tick = contract.tick and WIDE.multiply(contract.tick, factor)
    return contract.changed(multiplier=WIDE.divide(contract.multiplier, factor), tick=tick)


def _at_the_same_discount(delisting: Delisting, data: MarketData, close: float) -> Delisting:
    if not delisting.price:
        return delisting
    ratio = to_number(close / data.by_symbol[delisting.symbol].values["close"][-1], "A ratio")
    return replace(delisting, price=WIDE.multiply(delisting.price, ratio))


def _rewritten(table: BarTable, values: Bars) -> BarTable:
    """Write the new bars into the table. An adjusted close becomes equal to the new close."""
    adjusted = [at for at in table.extras if is_adjusted_close(table, at)]
    shuffled = table.rewritten(values)
    for at in adjusted:
        cells = table.frame.iloc[:, at].to_numpy(float, copy=True, na_value=np.nan)
        for symbol, bars in owners_of(table, at).items():
            cells[bars.rows] = values[symbol]["close"]
        shuffled.frame.isetitem(at, cells)
    return shuffled
