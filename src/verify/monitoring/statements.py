"""Read a broker's tables of equity, fills and transfers. See docs/guides/monitor.md."""

import re
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from backtester.core.paths import FilePath, to_path
from backtester.data.bar_table import Floats, Mask
from backtester.data.errors import DataError
from backtester.data.files import ReadOptions, records
from backtester.data.files.dialect import Heading
from backtester.data.files.headers import folded, meaning
from backtester.data.files.stamps import Stamps
from backtester.data.files.table import Table
from verify.monitoring.account import dated

TableLike: TypeAlias = "FilePath | pd.DataFrame | pd.Series[float]"

# Each role's headers, without case, spaces or punctuation. The earliest that is present wins.
_TIMES = """filledat transactiontime executiontime filltime datetime timestamp tradedate
    activitydate reportdate date time day"""
_TRANSFERS = {
    "deposit": "deposit deposits",
    "withdrawal": "withdrawal withdrawals",
    "transfer": "transfer transfers depositswithdrawals netdeposits cashflow netflow flow flows",
}
EQUITY = {
    "time": _TIMES,
    "equity": """equity totalequity netliquidation netliquidationvalue nav netassetvalue
        portfoliovalue accountvalue totalvalue endingvalue value total balance""",
    **_TRANSFERS,
}
TRANSFERS = {"time": _TIMES, **_TRANSFERS, "transfer": f"{_TRANSFERS['transfer']} amount"}
FILLS = {
    "time": _TIMES,
    "symbol": "symbol ticker instrument code",
    "side": "side buysell action transcode direction",
    "quantity": "filledqty filledquantity quantity qty shares size units",
    "price": "fillprice filledavgprice avgprice averageprice tradeprice tprice execprice price",
    "commission": "commission commissions ibcommission commfee feescomm comm",
    "fee": "fee fees",
    "quote": "quote expectedprice referenceprice arrivalprice",
    "type": "ordertype type",
}
_BUY = re.compile(r"b|bot|bto|btc|(you)?(buy|bought).*|cover")
_SELL = re.compile(r"s|sld|ss|sto|stc|(you)?(sell|sold).*|short(sell)?")
_RESTING = re.compile(r"limit|lmt|stop|stp|trail")


class _Statement:
    """A table whose columns have been found by their roles."""

    def __init__(
        self, given: TableLike, what: str, roles: Mapping[str, str], options: ReadOptions
    ) -> None:
        spellings = {role: names.split() for role, names in roles.items()}
        if isinstance(given, pd.Series):
            given = given.rename("equity" if "equity" in roles else "transfer").to_frame()
        if isinstance(given, pd.DataFrame):
            is_dated = isinstance(given.index, pd.DatetimeIndex) and given.index.name is None
            frame = given.rename_axis("day") if is_dated else given
            self.table = Table(f"The table of {what}", frame, "", is_file=False)
            records.require_distinct_headers(self.table)
        else:
            known = {name for names in spellings.values() for name in names}
            heading = Heading(lambda cell: _name(cell) in known or meaning(cell)[0] == "date")
            self.table = records.read_table(to_path(given), heading, options)
        self.columns = {
            role: at
            for role, names in spellings.items()
            if (at := self._find(role, names)) is not None
        }
        if self.table.is_file and self.table.width and not records.header(self.table, 0):
            self.columns.setdefault("time", 0)  # as pandas writes an index with no name
        self._options = options
        amounts = [
            at for r, at in self.columns.items() if r not in ("time", "symbol", "side", "type")
        ]
        self._decimal = records.decimal_mark(self.table, amounts, options)

    def _find(self, role: str, names: list[str]) -> int | None:
        def rank(header: str) -> int | None:
            if _name(header) in names:
                return names.index(_name(header))
            return len(names) if meaning(header)[0] == {"time": "date"}.get(role, role) else None

        return records.find_column(self.table, role, rank)

    def require(self, *roles: str) -> None:
        if missing := [role for role in roles if role not in self.columns]:
            name = {"time": "date"}.get(missing[0], missing[0])
            raise DataError(
                f"{self.table.name} needs a column headed {name}. It has "
                f"{records.listed(self.table)}."
            )

    def numbers(self, role: str, absent: float = np.nan) -> Floats:
        """Return a column's numbers, with `absent` for a blank or where there is no such column."""
        if role not in self.columns:
            return np.full(len(self), absent, float)
        found = records.numbers(self.table, self.columns[role], self._decimal)
        return np.where(np.isnan(found), absent, found)

    def words(self, role: str) -> list[str]:
        is_there = role in self.columns
        return records.words(self.table, self.columns[role]) if is_there else [""] * len(self)

    def times(self, kept: Mask) -> Stamps:
        rows = np.flatnonzero(kept)
        return records.stamps(self.table, self.columns["time"], rows, self._options, self._decimal)

    def series(self, values: Floats, kept: Mask) -> "pd.Series[float]":
        pairs = list(zip(self.times(kept).wall.view("M8[ns]"), values[kept], strict=True))
        is_newest_first = bool(pairs) and pairs[0][0] > pairs[-1][0]
        return dated(reversed(pairs) if is_newest_first else pairs)

    def transfers(self) -> "pd.Series[float]":
        moved = self.numbers("transfer", 0) + self.numbers("deposit", 0)
        moved -= np.abs(self.numbers("withdrawal", 0))
        return self.series(moved, moved != 0)

    def notes(self) -> list[str]:
        records.note_unused(self.table, records.unused_columns(self.table, self.columns.values()))
        return [f"{self.table.name}: {note}" for note in self.table.notes]

    def __len__(self) -> int:
        return len(self.table.frame)


def _name(header: str) -> str:
    """Fold a header, without a unit such as "(USD)"."""
    return folded(re.sub(r"[(\[].*[)\]]", "", header))


def read_equity(
    given: TableLike, options: ReadOptions
) -> tuple["pd.Series[float]", "pd.Series[float]", list[str]]:
    """Return the equity, the transfers that the table states, and notes on what was skipped."""
    statement = _Statement(given, "equity", EQUITY, options)
    statement.require("time", "equity")
    equity = statement.numbers("equity")
    statement.table.note_skipped(np.flatnonzero(np.isnan(equity)), "with no equity")
    found = statement.series(equity, ~np.isnan(equity))
    if not (is_funded := (found > 0).cummax()).any():
        raise DataError(f"{statement.table.name} has no equity above zero.")
    if (found.groupby(level=0).nunique() > 1).any():
        time = found.groupby(level=0).nunique().idxmax()
        raise DataError(
            f"{statement.table.name} has different equities for {time}. Give one account, with a "
            "date and any time of day in one column."
        )
    return found[is_funded], statement.transfers(), statement.notes()


def read_transfers(given: TableLike, options: ReadOptions) -> tuple["pd.Series[float]", list[str]]:
    statement = _Statement(given, "transfers", TRANSFERS, options)
    statement.require("time", *([] if statement.columns.keys() & _TRANSFERS else ["transfer"]))
    return statement.transfers(), statement.notes()


def read_fills(given: TableLike, options: ReadOptions) -> tuple[pd.DataFrame, bool, list[str]]:
    """Return the fills, whether they state a commission, and notes on what was skipped."""
    statement = _Statement(given, "fills", FILLS, options)
    statement.require("time", "symbol", "quantity", "price")
    table, quantity, price = statement.table, *map(statement.numbers, ("quantity", "price"))
    symbols, sides = statement.words("symbol"), list(map(folded, statement.words("side")))
    is_trade = np.nan_to_num(quantity) != 0
    table.note_skipped(np.flatnonzero(~is_trade), "with no quantity")
    for row in np.flatnonzero(is_trade).tolist():
        if not (price[row] > 0 and symbols[row]):
            raise table.error(row, "a fill needs a symbol and a price above zero. Give both.")
        if "side" in statement.columns:
            is_buy, is_sell = (side.fullmatch(sides[row]) for side in (_BUY, _SELL))
            if not (is_buy or is_sell):
                raise table.error(row, "its side is not buy or sell. Correct it, or delete it.")
            quantity[row] = abs(quantity[row]) * (1 if is_buy else -1)
    paid = sum(np.abs(statement.numbers(role, 0)) for role in ("commission", "fee"))
    at_market = np.array([not _RESTING.search(folded(kind)) for kind in statement.words("type")])
    columns = {
        "group": np.arange(len(statement)),
        "symbol": symbols,
        "quantity": quantity,
        "cash": -quantity * price - paid,
        "fee": paid,
        "quote": statement.numbers("quote"),
        "at_market": at_market.astype(bool),
    }
    times = statement.times(is_trade)
    fills = pd.DataFrame(columns)[is_trade].assign(
        day=times.wall.view("M8[ns]"), instant=-1 if times.instants is None else times.instants
    )
    has_commission = bool(statement.columns.keys() & {"commission", "fee"})
    return fills, has_commission, statement.notes()
