"""Users' tables, checked and given standard headers and types."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from backtester.data.errors import DataError
from backtester.data.files import ReadOptions
from backtester.data.files.headers import folded, meaning
from backtester.data.files.numbers import find_decimal, read_numbers
from backtester.data.files.stamps import read_stamps
from backtester.data.files.table import Table
from backtester.errors import UsageError, UsageTypeError
from verify.fingerprints.panels import FLOWS, STOCKS
from verify.toml_files import require_known


@dataclass(frozen=True)
class Layout:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    synonyms: Mapping[str, str] = field(default_factory=dict)


LAYOUTS = {
    "prices": Layout(("symbol", "date", "close"), ("open", "volume", "adj_close")),
    "filings": Layout(
        ("symbol", "period_end", "filed"),
        (*STOCKS, *FLOWS),
        {
            "period_end": "period quarter_end period_end_date fiscal_period_end",
            "filed": "filing_date date_filed filed_date filed_at",
            "shares": "shares_outstanding",
            "assets": "total_assets",
            "equity": "total_equity book_equity stockholders_equity",
            "revenue": "revenues total_revenue sales",
            "operating_cash_flow": "cash_from_operations",
        },
    ),
    "members": Layout(
        ("symbol", "start", "end"), (), {"start": "start_date from", "end": "end_date to thru"}
    ),
    "delistings": Layout(("symbol", "return"), (), {"return": "delisting_return dlret"}),
    "sectors": Layout(("symbol", "sector")),
    "results": Layout(("signal", "t"), (), {"signal": "factor", "t": "t_stat t_statistic t_value"}),
}
STILL_IN = re.compile(r"|present|current|n/?a|null|9999\D?12\D?31.*|.*\D9999", re.I)
WORDS, DATES = ("symbol", "sector", "signal"), ("date", "period_end", "filed", "start", "end")


def checked_tables(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    if not isinstance(tables, Mapping) or "prices" not in tables:
        raise UsageError('tables must be a dict of DataFrames, with at least "prices".')
    require_known(tables, [name for name in LAYOUTS if name != "results"], "tables")
    return {name: checked(name, frame) for name, frame in tables.items()}


def checked(
    kind: str, frame: pd.DataFrame, options: ReadOptions | None = None, name: str = ""
) -> pd.DataFrame:
    """`kind` is one of LAYOUTS, and `name` is what errors call the table."""
    name = name or kind
    tidy = typed(kind, frame, options or ReadOptions(), name)
    for wrong, cause in _faults(kind, tidy):
        if wrong.any():
            row = int(wrong.to_numpy().argmax())
            raise Table(name, frame, "").error(row, f"{tidy.iloc[row, 0]!s} {cause}")
    return tidy


def typed(kind: str, frame: pd.DataFrame, options: ReadOptions, name: str) -> pd.DataFrame:
    """Standard headers and types, whether or not the rows make sense."""
    if not isinstance(frame, pd.DataFrame):
        raise UsageTypeError(f"{name} must be a DataFrame, not a {type(frame).__name__}.")
    table = Table(name, frame, "")
    places = _places(table, LAYOUTS[kind])
    if frame.empty and kind not in ("filings", "delistings"):
        raise DataError(f"{name} has no rows.")
    numeric = [at for role, at in places.items() if role not in WORDS + DATES]
    decimal = options.decimal or find_decimal(table, numeric, ())
    columns: dict[str, Any] = {}
    for role, at in places.items():
        if role in WORDS:
            columns[role] = _words(table, at, role)
        elif role in DATES:
            columns[role] = _days(table, at, role, options, decimal)
        else:
            columns[role] = _numbers(table, at, role, decimal)
    return pd.DataFrame(columns)


def _places(table: Table, layout: Layout) -> dict[str, int]:
    """Each role's column. Its own name beats a synonym, which beats a vendor's spelling."""
    headers = [str(header) for header in table.headers if header is not None]
    places = {}
    for role in (*layout.required, *layout.optional):
        names = [folded(name) for name in (role, *layout.synonyms.get(role, "").split())]
        ranked = sorted(
            (names.index(word) if word in names else 99 + meaning(header)[1], at)
            for at, header in enumerate(map(str, table.headers))
            if (word := folded(header)) in names or meaning(header)[0] == role
        )
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise DataError(f"{table.name} has two columns for {role}. Keep one.")
        if ranked:
            places[role] = ranked[0][1]
        elif role in layout.required:
            raise DataError(
                f"{table.name} has no {role} column, only {', '.join(headers)}. "
                f"It needs {', '.join(layout.required)}: rename or add it."
            )
    return places


def _words(table: Table, at: int, role: str) -> Any:
    codes, labels = pd.factorize(table.labels(at))
    # Whole numbers become floats in a column with a gap, and must still match other tables.
    words = [f"{w:.0f}" if isinstance(w, float) and w.is_integer() else str(w) for w in labels]
    spellings = np.array([*map(str.strip, words), ""], dtype=object)
    if role != "sector" and (blank := (spellings == "")[codes]).any():
        raise table.error(int(blank.argmax()), f"the {role} is missing. Fill it in.")
    return pd.Series(spellings[codes], dtype=object)


def _days(table: Table, at: int, role: str, options: ReadOptions, decimal: str) -> Any:
    cells = table.cells(at)
    rows = np.arange(len(cells))
    if role == "end":
        ends = table.labels(at)
        rows = rows[[not (pd.isna(end) or STILL_IN.fullmatch(str(end).strip())) for end in ends]]
    days = np.full(len(cells), "NaT", "M8[ns]")
    if len(rows):
        stamps = read_stamps(
            cells.take(rows),
            None,
            options,
            decimal,
            lambda row, cause: table.error(rows[row], f"under {role}, {cause}"),
        )
        days[rows] = stamps.wall.view("M8[ns]").astype("M8[D]")
    return days


def _numbers(table: Table, at: int, role: str, decimal: str) -> Any:
    cells = table.cells(at)
    numbers, unreadable = read_numbers(cells, decimal)
    if (wrong := unreadable | np.isinf(numbers)).any():
        row = int(wrong.argmax())
        cell = str(cells[row].as_py())[:60]
        raise table.error(row, f"{cell!r} under {role} is not a plain number. Correct it.")
    return numbers


def _faults(kind: str, table: pd.DataFrame) -> list[tuple["pd.Series[bool]", str]]:
    if kind == "prices":
        prices = table.filter(["open", "close", "adj_close"])
        return [((prices <= 0).any(axis=1), "has a price of zero or less. Leave it empty.")]
    if kind == "filings":
        figures = table.drop_duplicates()
        clash = figures.duplicated(["symbol", "period_end", "filed"])
        return [
            (
                table["filed"] < table["period_end"],
                "files before its period ends. Check the dates.",
            ),
            (
                clash.reindex(table.index, fill_value=False),
                "has other figures for the same period and filing date. Keep one row.",
            ),
        ]
    if kind == "members":
        return [(table["end"] < table["start"], "ends before it starts. Check the dates.")]
    faults = [(table.iloc[:, 0].duplicated(), "is listed twice. Keep one row.")]
    if kind == "delistings":
        faults.append((table["return"] < -1, "loses more than everything. Write -30% as -0.3."))
    return faults
