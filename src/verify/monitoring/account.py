"""A live account's history, and how it is read from a guard's log."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from backtester import UsageError
from backtester.core.paths import FilePath, to_path
from verify.common.toml_files import read_text

LogLike: TypeAlias = FilePath | Iterable[Mapping[str, Any]]

# Cash that no trade explains is a transfer if it is over this share of the equity, plus this share
# of what was traded. Less may be a dividend, interest or a poor fill.
OF_EQUITY, OF_TRADED = 0.01, 0.1
ABSURD_RETURN = 1e15  # in a day; the statistics of one far larger would overflow
FILL_COLUMNS = [
    "day",
    "instant",
    "group",
    "symbol",
    "quantity",
    "cash",
    "fee",
    "quote",
    "at_market",
]


@dataclass(frozen=True, eq=False)
class AccountHistory:
    """Times are local and have no zone, apart from those named `instant`, which are in UTC.

    A fill's `quantity` is negative for a sale. Its `cash` is what the account received, and is
    known only as a total over its `group`. Its `fee` is the part of that which is a stated fee. Its
    `quote` is the price that was expected, or NaN.
    """

    equity: "pd.Series[float]"
    transfers: "pd.Series[float]"  # deposits less withdrawals
    fills: pd.DataFrame | None = None
    holdings: pd.DataFrame | None = None  # shares by instant and symbol, where they were read
    has_commission: bool = True
    notes: list[str] = field(default_factory=list)

    def daily(self) -> pd.DataFrame:
        """Return each day's last equity, the transfers since the day before, and its return."""
        equity = self.equity.groupby(pd.DatetimeIndex(self.equity.index).normalize()).last()
        days = equity.index.searchsorted(pd.DatetimeIndex(self.transfers.index).normalize())
        moved = np.bincount(days, self.transfers.to_numpy(float), len(equity) + 1)[:-1]
        before = equity.shift()
        returns = ((equity - moved) / before.where(before > 0) - 1).fillna(0).clip(lower=-1)
        for day in returns.index[returns > ABSURD_RETURN]:
            raise UsageError(
                f"Equity goes from {before[day]:g} to {equity[day]:g} on {day.date()}, which no "
                "account does. Check those amounts, and that day's transfers."
            )
        return pd.DataFrame({"equity": equity, "transfers": moved, "return": returns})

    def as_certified(self, symbols: Sequence[str], multipliers: Mapping[str, float]) -> Self:
        """Give a lone symbol its certified name, and count contracts times their multiplier."""
        if (fills := self.fills) is None:
            return self
        held = pd.DataFrame() if self.holdings is None else self.holdings
        if len(symbols) == 1 == len({*fills["symbol"], *held.columns}):
            fills, held = fills.assign(symbol=symbols[0]), held.rename(columns=lambda _: symbols[0])
        units = fills["symbol"].map(lambda symbol: multipliers.get(symbol, 1.0)).astype(float)
        cash = (fills["cash"] + fills["fee"]) * units - fills["fee"]
        fills = fills.assign(quantity=fills["quantity"] * units, cash=cash)
        held = held * [multipliers.get(symbol, 1.0) for symbol in held.columns]
        return replace(self, fills=fills, holdings=held)


def from_guard_log(log: LogLike, has_contracts: bool) -> AccountHistory:
    """Read the log of a guard. Its fills and transfers are worked out from the cash in it.

    Contracts settle in cash every day, so with those neither can be told.
    """
    reader = _LogReader(has_contracts)
    for number, entry in enumerate(_entries(log), 1):
        try:
            reader.read(entry)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise UsageError(
                f"Entry {number:,} of the guard's log cannot be read ({error!r}). Give the whole "
                "output of `probation guard-log`, or the guard's state file."
            ) from None
    return reader.history()


def _entries(log: LogLike) -> Iterator[Any]:
    if not isinstance(log, str | os.PathLike):
        yield from log
        return
    for number, line in enumerate(read_text(to_path(log)).split("\n"), 1):
        try:
            yield from [json.loads(line)] if line.strip() else ()
        except (ValueError, RecursionError):
            raise UsageError(
                f"{log}, line {number:,}: this is not JSON. Give the output of `probation "
                "guard-log`, or give the guard's own file as state= (--state)."
            ) from None


def _amount(text: Any) -> float:
    if not np.isfinite(amount := float(text)):
        raise ValueError(f"{text!r} is not an amount")
    return amount


class _LogReader:
    def __init__(self, has_contracts: bool) -> None:
        self._has_contracts = has_contracts
        self._equity: list[tuple[pd.Timestamp, float]] = []
        self._transfers: list[tuple[pd.Timestamp, float]] = []
        self._fills: list[tuple[Any, ...]] = []
        self._holdings: dict[int, dict[str, float]] = {}
        self._held: dict[str, float] = {}
        self._orders: dict[str, tuple[float, bool]] = {}  # each symbol's last quote and kind
        self._last: tuple[int, float, float, dict[str, float]] | None = None
        self._is_begun = False

    def read(self, entry: Mapping[str, Any]) -> None:
        if not self._is_begun and entry["id"] != 1:
            raise ValueError("it is not the log's first, from which the positions add up")
        self._is_begun = True
        changed = entry.get("positions") or {}
        self._held |= {str(symbol): _amount(size) for symbol, size in changed.items()}
        if entry["kind"] == "decision" and entry["allowed"]:
            at_market = entry["limit"] is None and entry["stop"] is None
            quote = np.nan if entry["price"] is None else _amount(entry["price"])
            self._orders[entry["symbol"]] = quote, at_market
        if entry["kind"] != "reading" or entry["equity"] is None:
            return
        time, equity = pd.Timestamp(entry["clock"] or entry["time"]), _amount(entry["equity"])
        instant, wall = time.as_unit("ns").value, time.tz_localize(None)
        self._equity.append((wall, equity))
        if entry["cash"] is not None:
            cash = _amount(entry["cash"])
            self._explain(wall, equity, cash)
            self._holdings[instant] = held = dict(self._held)
            self._last = instant, equity, cash, held

    def _explain(self, time: pd.Timestamp, equity: float, cash: float) -> None:
        """Put the change in cash since the last reading down to trades, or to a transfer."""
        if self._last is None or self._has_contracts:
            return
        since, equity_before, cash_before, before = self._last
        received = cash - cash_before
        changes = {s: size - before.get(s, 0) for s, size in self._held.items()}
        orders = {s: self._orders.get(s, (np.nan, False)) for s in changes if changes[s]}
        values = np.array([changes[symbol] * quote for symbol, (quote, _) in orders.items()])
        left = received + values.sum()
        is_large = abs(left) > OF_EQUITY * equity_before + OF_TRADED * np.abs(values).sum()
        gained = equity - equity_before
        # A split changes a position for no cash, and leaves the equity alone.
        if is_large and (not orders or abs(gained - left) < abs(gained)):
            self._transfers.append((time, left))
        elif orders and received and not is_large:
            share, group = received / len(orders), len(self._fills)
            self._fills += [
                (pd.NaT, since, group, symbol, changes[symbol], share, 0.0, *order)
                for symbol, order in orders.items()
            ]

    def history(self) -> AccountHistory:
        if not self._equity:
            raise UsageError("The guard's log has no reading of the account yet. Run it first.")
        notes = [
            f"Took {abs(amount):,.2f} of cash on {time.date()} for a "
            f"{'deposit' if amount > 0 else 'withdrawal'}."
            for time, amount in self._transfers
        ]
        holdings = pd.DataFrame(list(self._holdings.values()), index=list(self._holdings))
        fills = pd.DataFrame(self._fills, columns=FILL_COLUMNS)
        equity, transfers = dated(self._equity), dated(self._transfers)
        return AccountHistory(
            equity, transfers, fills, holdings.fillna(0.0).sort_index(), notes=notes
        )


def dated(pairs: Iterable[tuple[Any, float]]) -> "pd.Series[float]":
    listed = list(pairs)
    index = pd.DatetimeIndex([time for time, _ in listed]).as_unit("ns")
    return pd.Series([value for _, value in listed], index, float).sort_index(kind="stable")
