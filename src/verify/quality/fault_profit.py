"""What a run made from suspect bars: its profit, less that of the same trades at fair prices."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from backtester import MarketData, Result
from backtester.data.bar_table import PRICES, Floats, Positions
from verify.curves.holdings import HoldingsByBar
from verify.quality.bars import Bars, Suspects, bars_of
from verify.statistics.spread import SIGMAS_PER_MEDIAN, Spread, estimate_spread


@dataclass(frozen=True, eq=False)
class Found:
    """Suspect bars of any symbols, within a run."""

    rows: Positions  # in the run's matrices
    columns: Positions
    fair: Floats  # a price, in the bar's own units
    start: Floats  # the bar's first new price

    def where(self, kept: NDArray[np.bool_]) -> "Found":
        return Found(self.rows[kept], self.columns[kept], self.fair[kept], self.start[kept])


@dataclass(frozen=True, eq=False)
class FaultProfit:
    """A finished run, with methods that find suspect bars and measure what it made from them."""

    result: Result
    holdings: HoldingsByBar
    _found: dict[Callable[[Bars], Suspects], Found] = field(default_factory=dict, init=False)

    @property
    def data(self) -> MarketData:
        return self.result.inputs.data

    @cached_property
    def universe(self) -> list[Bars]:
        settings = self.result.settings
        return bars_of(self.data, settings.actions, settings.instruments)

    def are(self, kind: type) -> NDArray[np.bool_]:
        """Mark the symbols that are contracts of this kind."""
        contracts = self.result.settings.account_terms.contracts
        return np.array([isinstance(contracts.get(s), kind) for s in self.data.symbols])

    @cached_property
    def profit(self) -> float:
        return float(self.result.portfolio.equity) - float(self.result.settings.initial_cash)

    @cached_property
    def luck(self) -> float:
        """The standard deviation of the run's profit, which a few wild bars do not raise."""
        sizes = np.abs(self.holdings.profit.sum(axis=1))
        sizes = sizes[sizes > 0]
        usual = SIGMAS_PER_MEDIAN * float(np.median(sizes)) if len(sizes) else 0.0
        return usual * math.sqrt(len(sizes))

    @cached_property
    def spreads(self) -> list[Spread]:
        """The estimated spread of each symbol that the run traded, on the bars that it scored."""
        holdings, found = self.holdings, []
        times = self.data.timeline[holdings.first :][: len(holdings.traded)]
        for bars in (self.universe[at] for at in np.flatnonzero(holdings.traded.any(axis=0))):
            scored = slice(*bars.times.searchsorted([times[0], times[-1] + 1]))
            found.append(estimate_spread(*(getattr(bars, name)[scored] for name in PRICES)))
        return found

    def find(self, detector: Callable[[Bars], Suspects]) -> Found:
        """Run a detector on every symbol, and return what it finds on the run's bars."""
        if detector not in self._found:
            self._found[detector] = self.place([detector(bars) for bars in self.universe])
        return self._found[detector]

    def place(self, by_symbol: Sequence[Suspects]) -> Found:
        """Join each symbol's suspects into one list of those on the run's bars, earliest first."""
        data, parts = self.data, [np.empty((4, 0))]
        for column, (symbol_bars, (at, fair)) in enumerate(
            zip(data.by_symbol.values(), by_symbol, strict=True)
        ):
            if len(at):
                lift = symbol_bars.lift
                bars, close = self.universe[column], symbol_bars.values["close"][at] + lift
                rows = data.timeline.searchsorted(symbol_bars.times[at]) - self.holdings.first
                start = bars.resumed_at(at) / bars.close[at] * close - lift
                fair = fair * close - lift
                parts.append(np.array([rows, np.full(len(at), column), fair, start]))
        table = np.hstack(parts)
        table = table[:, (table[0] >= 0) & (table[0] < len(self.holdings.shares))]
        rows, columns, fair, start = table[:, table[0].argsort(kind="stable")]
        return Found(rows.astype(np.intp), columns.astype(np.intp), fair, start)

    def by_filling(self, found: Found) -> float:
        """Return the profit from fills at a wrong price. Holding through one gains nothing."""
        return float(
            sum(bought * (found.fair[at] - price) for at, bought, price in self._fills(found))
        )

    def by_exceeding(self, found: Found, lowest: Floats, highest: Floats) -> float:
        """Return the profit from fills outside these ranges, against the nearest price inside."""
        return float(
            sum(
                bought * (min(max(price, lowest[at]), highest[at]) - price)
                for at, bought, price in self._fills(found)
            )
        )

    def by_opening(self, found: Found, field: str | None = None) -> float:
        """Return the profit from fills at a wrong open. `field` names a price to take as fair."""
        data, at = self.data, (found.rows + self.holdings.first, found.columns)
        opens, fair = data.panel("open")[at], data.panel(field)[at] if field else found.fair
        bought = self.holdings.shares[found.rows, found.columns] - self._before(found)
        at_open = np.isclose(
            np.abs(bought * opens), self.holdings.traded[found.rows, found.columns]
        )
        return float(np.nansum(bought * (fair - opens) * at_open))

    def by_holding(self, found: Found) -> float:
        """Return the profit from positions that were held into a jump."""
        return float(self._before(found) @ (found.start - found.fair))

    def by_marking(self, found: Found) -> float:
        """Return the profit from positions that were valued at a wrong close."""
        closes = self.data.panel("close")[self.holdings.first :]
        at = found.rows, found.columns
        return float(self.holdings.shares[at] @ (closes[at] - found.fair))

    def of_longs(self, opened_on: NDArray[np.bool_]) -> float:
        """Return the profit from the long positions that were opened where `opened_on` is true."""
        return float(self.holdings.profit[self.longs(opened_on)].sum())

    def longs(self, opened_on: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark every bar of those long positions, from their purchase to their sale."""
        long = self.holdings.shares > 0
        was_long = np.vstack([np.zeros_like(long[:1]), long[:-1]])
        opened = np.where(long & ~was_long, np.arange(len(long))[:, None], 0)
        chosen = np.take_along_axis(opened_on, np.maximum.accumulate(opened), axis=0)
        return np.asarray(chosen & (long | was_long))

    def _fills(self, found: Found) -> Iterator[tuple[int, float, float]]:
        """Each fill's position in `found`, the shares bought, and the price before slippage."""
        data = self.data
        filled = np.flatnonzero(self.holdings.traded[found.rows, found.columns])
        symbols, log = data.symbols, self.result.portfolio.trade_log if len(filled) else []
        suspects: dict[int, dict[str, int]] = {}
        for at in filled.tolist():
            time = int(data.timeline[found.rows[at] + self.holdings.first])
            suspects.setdefault(time, {})[symbols[found.columns[at]]] = at
        for time, positions in suspects.items():
            at = bisect_left(log, time, key=lambda trade: trade.fill.timestamp.value)
            while at < len(log) and (fill := log[at].fill).timestamp.value == time:
                if fill.symbol in positions:
                    bought = float(fill.units)
                    price = float(fill.fill_price) - float(fill.slippage) / bought
                    yield positions[fill.symbol], bought, price
                at += 1

    def _before(self, found: Found) -> Floats:
        return np.where(found.rows > 0, self.holdings.shares[found.rows - 1, found.columns], 0)
