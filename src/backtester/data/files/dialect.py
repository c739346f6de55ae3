"""Find the separator, the header and the first row of data in the top of a file."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pandas as pd

from backtester.data.bar_table import FIELDS, PRICES
from backtester.data.files.headers import count_roles, folded, meaning
from backtester.data.files.numbers import looks_like_number
from backtester.data.files.options import ReadOptions
from backtester.data.files.stamps import looks_like_clock, looks_like_date, looks_like_stamp

Rows: TypeAlias = list[list[str]]

TOP_LINES = 100
_SEPARATORS = ",;\t|"
_SYMBOL_LEVELS = ("ticker", "tickers", "symbol", "symbols")
_CELLS_JUDGED = 60  # how many cells of a row are looked at; it may hold thousands


@dataclass(frozen=True)
class Heading:
    """How to recognise the header of a table that does not hold bars."""

    knows: Callable[[str], object]  # whether a cell is one of the table's headers
    is_list: bool = False  # a list needs no header, and its rows may have any length

    def count(self, row: list[str]) -> int:
        return sum(bool(self.knows(cell.strip())) for cell in row if 0 < len(cell) < 200)


@dataclass(frozen=True)
class Dialect:
    separator: str
    headers: "pd.Index[Any]"
    body: int  # lines above the first row
    notes: list[str]
    has_header: bool = True  # if not, the headers are assumed


def split_line(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        cells = [line]
    return [cell.strip() for cell in cells]


def count_values(cells: list[str]) -> int:
    return sum(looks_like_number(cell) or looks_like_date(cell) for cell in cells[:_CELLS_JUDGED])


def find_dialect(lines: list[str], options: ReadOptions, heading: Heading | None) -> Dialect:
    if declared := re.fullmatch(r'"?sep=([,;\t| :^~])"?[,;\t]*', lines[0], re.I):
        separator, lines = declared[1], ["", *lines[1:]]
    else:
        separator = _separator_under(heading, lines) if heading else _find_separator(lines)
    rows = [split_line(line, separator) for line in lines]
    return replace(dialect_of_rows(rows, options, heading), separator=separator)


def dialect_of_rows(rows: Rows, options: ReadOptions, heading: Heading | None) -> Dialect:
    rows = [[cell.strip() for cell in row] for row in rows]
    return _under_heading(rows, heading) if heading else _of_bars(rows, options)


def _separator_under(heading: Heading, lines: list[str]) -> str:
    """Return the separator that shows most known headers, or else comes first in most lines."""
    unquoted = (re.sub('"[^"]*"', "", line) for line in lines)
    firsts = [mark[0] for line in unquoted if (mark := re.search(f"[{_SEPARATORS}]", line))]

    def evidence(separator: str) -> tuple[int, int]:
        rows = [split_line(line, separator) for line in lines]
        known = max(heading.count(row) * (len(row) > 1) for row in rows)
        return known, firsts.count(separator)

    return max(_SEPARATORS, key=evidence)


def _under_heading(rows: Rows, heading: Heading) -> Dialect:
    """The header is the first of the rows that name most columns and hold the fewest values."""
    above = rows[:10] if heading.is_list else rows
    scores = [(heading.count(row), -count_values(row), sum(map(bool, row)) > 1) for row in above]
    at = scores.index(max(scores))
    if not scores[at][0]:
        if heading.is_list:
            at = next((at for at, row in enumerate(rows) if any(row)), 0)
            return Dialect("", pd.Index([""]), at, [])
        # The caller says which column is missing, and lists these.
        filled = [sum(map(bool, row)) for row in rows]
        at = filled.index(max(filled))
    return Dialect("", pd.Index(rows[at] or [""]), at + 1, _titles(rows[:at]))


def _of_bars(rows: Rows, options: ReadOptions) -> Dialect:
    first_bar = _first_bar(rows)
    header = _find_header(rows, first_bar)
    if header is None:
        names = _assumed_names(rows[first_bar:], options)
        while first_bar and count_values(rows[first_bar - 1]) > 2:
            first_bar -= 1  # a damaged bar is not a title
        note = (
            f"There is no header, so the columns were read as {', '.join(names)}. "
            "If that is wrong, number them with columns= (--column)."
        )
        notes = [*_titles(rows[:first_bar]), note]
        return Dialect("", pd.Index(names), first_bar, notes, has_header=False)
    width = max(len(rows[header]), len(rows[first_bar]) if first_bar < len(rows) else 0)
    if any(rows[first_bar][len(rows[header]) :]) if first_bar < len(rows) else False:
        width = len(rows[header])  # the surplus cells are refused, with their line
    rows = [row + [""] * (width - len(row)) for row in rows]
    for top in (header, header - 1):
        if top >= 0 and top + 1 < first_bar and (found := _two_levels(rows, top, header, width)):
            return Dialect("", found[0], found[1], _titles(rows[:top]))
    return Dialect("", pd.Index(rows[header]), header + 1, _titles(rows[:header]))


def _first_bar(rows: Rows) -> int:
    """Return the first row of a whole bar's values, or the top row if it is a time and a close."""
    for at, row in enumerate(rows):
        if count_values(row) >= 5 and not _heads_closes(row):
            return at
    is_headless = any(map(looks_like_date, rows[0][:2])) and count_values(rows[0]) > 1
    return 0 if is_headless else len(rows)


def _heads_closes(row: list[str]) -> bool:
    """Whether it could head a wide table of closes, even one whose tickers are numbers."""
    if len(row) < 2 or not all(row[1:]):
        return False
    are_codes = all(cell.isdecimal() for cell in row[1:]) and not looks_like_date(row[1])
    return folded(row[0]) in ("date", "datetime", "timestamp") if row[0] else are_codes


def _titles(rows: Rows) -> list[str]:
    count = len(rows)
    return [f"Skipped {count} line{'s' * (count > 1)} above the table."] if count else []


def _find_separator(lines: list[str]) -> str:
    for separator in _SEPARATORS:
        if count_roles(split_line(lines[0], separator)) >= 5:
            return separator

    def evidence(separator: str) -> tuple[int, int]:
        rows = [split_line(line, separator) for line in lines[:40]]
        values = [count_values(row[:12]) for row in rows]
        return sum(v for v in values if v > 1), max(
            count_roles(row[:_CELLS_JUDGED]) for row in rows
        )

    # Spaces also separate thousands, and a date from its time, so they are the last resort.
    present = [mark for mark in _SEPARATORS if any(mark in line for line in lines[:40])]
    scores = {separator: evidence(separator) for separator in present or ","}
    best = max(scores, key=lambda separator: (scores[separator][1] > 3, scores[separator]))
    return best if scores[best][0] or scores[best][1] > 1 or not evidence(" ")[0] else " "


def _find_header(rows: Rows, first_bar: int) -> int | None:
    """Return the header's row: the one above the bars that names most roles, or else a full one."""
    roles = [count_roles(row) for row in rows[:first_bar]]
    for at, row in enumerate(rows[:first_bar]):
        # A level of "Close, Close" lies beside a level of symbols, which may spell other roles.
        if len(row) > 2 and {meaning(cell)[0] for cell in row[1:]} in ({"close"}, {"adj_close"}):
            return at
    if first_bar == len(rows):
        return roles.index(max(roles))
    if roles and max(roles) >= 3:
        return len(roles) - 1 - roles[::-1].index(max(roles))
    filled = [sum(map(bool, row)) for row in rows]
    full = [
        at
        for at in range(first_bar)
        if filled[at] >= max(4, filled[first_bar] - 1)
        and (count_values(rows[at]) < 2 or _heads_closes(rows[at]))
    ]
    return full[-1] if full else None


def _two_levels(
    rows: Rows, top: int, header: int, width: int
) -> "tuple[pd.MultiIndex, int] | None":
    """Read a two-level header as pandas writes it. Return it and the first data row, or None."""
    upper, lower = rows[top][:width], rows[top + 1][:width]
    fields, symbols = (upper, lower) if top == header else (lower, upper)
    prices = [at for at, name in enumerate(fields) if meaning(name)[0] in PRICES[:3]]
    closes = ("close", "adj_close")
    prices = prices or [at for at, name in enumerate(fields) if at and meaning(name)[0] in closes]
    if not prices or not all(symbols[at] for at in prices) or count_values(symbols[:1]):
        return None
    below = next((at for at in range(top + 2, len(rows)) if any(rows[at])), top + 1)
    named = [at for at, cell in enumerate(rows[below][:width]) if meaning(cell)[0] == "date"]
    has_index_name = bool(named) and not any(rows[below][at] for at in prices)
    labelled = [at for at, cell in enumerate(symbols) if folded(cell) in _SYMBOL_LEVELS]
    repeats = len({fields[at] for at in prices}) < len(prices)
    if not (has_index_name or repeats or (labelled and folded(fields[labelled[0]]) == "price")):
        return None
    at = named[0] if has_index_name else labelled[0] if labelled else 0
    level_names = [upper[at] or None, lower[at] or None]
    upper[at], lower[at] = rows[below][at] if has_index_name else "Date", ""
    headers = pd.MultiIndex.from_arrays([upper, lower], names=level_names)
    return headers, below + 1 if has_index_name and below == top + 2 else top + 2


def _assumed_names(bars: Rows, options: ReadOptions) -> list[str]:
    """Name headerless columns: optional symbol, date, optional time, then OHLCV or a close."""
    bar = max(bars[:5], key=count_values)
    has_symbol = not looks_like_stamp(bar[0]) or (
        looks_like_date(bar[1]) and not looks_like_date(bar[0])
    )
    roles = ["symbol", "date"] if has_symbol else ["date"]
    after = "".join(bar[len(roles) : len(roles) + 1])
    if looks_like_clock(after) or (looks_like_date(bar[len(roles) - 1]) and _is_hhmmss(after, bar)):
        roles.append("time")
    elif not looks_like_number(after) and not has_symbol:
        roles.append("symbol")
    left = len(bar) - len(roles)
    fields = FIELDS if left >= len(PRICES) else ("close",) * (left == 1)
    places = {role: at for at, role in enumerate([*roles, *fields])}
    if fields == FIELDS and len(bar) > len(places) and _is_average_price(bars, places):
        places["volume"] += 1
    given = {r: int(at) - 1 for r, at in (options.columns or {}).items() if str(at).isdecimal()}
    names = {at: role for role, at in places.items() if role not in given}
    names |= {at: role for role, at in given.items()}
    return [names.get(at, f"column {at + 1}") for at in range(len(bar))]


def _is_average_price(bars: Rows, places: dict[str, int]) -> bool:
    """Whether the cell after the close stays within the bar, as no volume would."""
    within = []
    for bar in bars:
        with suppress(ValueError, IndexError):
            low, cell, high = (float(bar[places[role]]) for role in ("low", "volume", "high"))
            within += [low <= cell <= high] if cell else []
    return bool(within) and all(within)


def _is_hhmmss(cell: str, bar: list[str]) -> bool:
    """Return whether six digits are a time. A price would have a neighbour about as large."""
    following = bar[bar.index(cell) + 1 :]
    return (
        len(cell) == 6
        and cell.isdecimal()
        and len(following) >= 4
        and not (following[0].isdecimal() and len(following[0]) >= 5)
    )
