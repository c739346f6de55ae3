"""How a script's own price file is written, so that other bars can be written the same way.

The script then parses them with its own `read_csv` arguments and its own cleaning, as it would the
file. That matters most for a file with the newest row first, which a script may reverse.
"""

import csv
import io
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from backtester.data.bar_table import FIELDS, PRICES
from backtester.data.files.headers import folded, meaning, qualified

TIME, SYMBOL, ROW, ADJUSTED = "date", "symbol", "row number", "adj_close"
HEAD = 2**16  # characters, which is enough rows to tell days from months
CLOCKS = {r"\d\d?:\d\d": "%H:%M", r"\d\d?:\d\d:\d\d": "%H:%M:%S"}
EPOCHS: dict[int, Any] = {
    9: "s",
    10: "s",
    12: "ms",
    13: "ms",
    16: "us",
    19: "ns",
}  # by the number of digits
SERIAL, SERIAL_START = "serial", pd.Timestamp("1899-12-30")  # a spreadsheet's day numbers
NUMBER = re.compile(r"([$€£₹]?)-?[\d.,\s]+([KMB]?)")
MULTIPLES = {"": 1, "K": 1e3, "M": 1e6, "B": 1e9}
USUAL = {TIME: ("date", "datetime", "timestamp", "time"), ADJUSTED: ("adjclose", "adjustedclose")}


@dataclass(frozen=True)
class FileLayout:
    """The lines above a file's rows, and what each cell of a row holds.

    A cell is a role or an extra column's header, a format, and a symbol if the file is wide.
    """

    heading: Sequence[str]
    cells: Sequence[Sequence[str]]
    separator: str = ","
    newest_first: bool = False

    @classmethod
    def of(cls, path: Path, symbols: Collection[str]) -> "FileLayout | None":
        """Read the top of a text file. Return None unless it has rows of times and prices."""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(HEAD)
        lines = text.splitlines()[: -1 if len(text) == HEAD else None]
        if not lines or "\0" in text:
            return None
        middle = lines[len(lines) // 2]
        separator = next((s for s in "\t;|" if middle.count(s) > 1), ",")
        rows = [next(csv.reader([line], delimiter=separator), []) for line in lines]
        width = len(rows[len(rows) // 2])
        is_bar = [len(r) == width and sum(map(_has_digit, r)) > width / 2 for r in rows]
        if not any(is_bar):
            return None
        top = is_bar.index(True)
        # A row of totals has a word where the bars have their time.
        is_bar = [
            kept and _has_digit(r[0]) >= _has_digit(rows[top][0])
            for r, kept in zip(rows, is_bar, strict=True)
        ]
        headers = [row for row in rows[:top] if len(row) == width]
        columns = zip(*(row for row, kept in zip(rows, is_bar, strict=True) if kept), strict=True)
        cells: list[tuple[str, str, str]] = []
        times, unnamed = None, iter(FIELDS)
        for at, column in enumerate(columns):
            names = [row[at].strip() for row in headers]
            role = "" if set(names) <= set(symbols) else _role(names)  # C and V are tickers too
            owner = next((name for name in names if name in symbols and role != SYMBOL), "")
            if not names and not NUMBER.fullmatch(column[0].strip()):  # so it is no price
                role = TIME if _has_digit(column[0]) else SYMBOL
            dated = _time_format(column) if role == TIME or (not role and times is None) else None
            if dated:
                cells.append((TIME, dated[0], ""))
                times = dated[1] if times is None or dated[1].is_unique else times
            elif not role and not any(names) and column[0] in ("0", "1"):
                cells.append((ROW, "", ""))
            else:
                role = "close" if owner and names == [owner] else role
                role = role or (names[0] if names else next(unnamed, ""))
                is_repeat = any((role, owner) == (c[0], c[2]) for c in cells)
                name = names[0] if is_repeat and names else role
                cells.append((name, _number_format(column, separator), owner))
        if times is None or not any(cell[0] in ("close", ADJUSTED) for cell in cells):
            return None
        return cls(lines[:top], cells, separator, bool(times[0] > times[-1]))

    @property
    def symbols(self) -> list[str]:
        return list(dict.fromkeys(cell[2] for cell in self.cells if cell[2]))

    def text(self, bars: pd.DataFrame, by_symbol: Mapping[str, pd.DataFrame]) -> str:
        """Write `bars`, which have a `symbol` column. A wide file takes cells from `by_symbol`."""
        bars = bars.iloc[::-1] if self.newest_first else bars
        columns = []
        for role, form, owner in self.cells:
            own = by_symbol[owner].reindex(bars.index) if owner in by_symbol else bars
            columns.append(_written(own, role, form))
        buffer = io.StringIO()
        buffer.writelines(f"{line}\n" for line in self.heading)
        rows = zip(*columns, strict=True)
        csv.writer(buffer, delimiter=self.separator, lineterminator="\n").writerows(rows)
        return buffer.getvalue()


def headers_for(bars: pd.DataFrame, words: Sequence[str]) -> dict[str, str]:
    """Guess the headers of a file that is not at hand, from the `words` in the script.

    Returns each header by its role. Extra columns keep their names.
    """

    def spelt(role: str) -> str | None:
        usual = USUAL.get(role, (role,))
        found = [word for word in words if folded(word) in usual and word == word.strip()]
        return min(found, key=lambda word: usual.index(folded(word)), default=None)

    named = {role: spelt(role) for role in (TIME, *PRICES, ADJUSTED, "volume")}
    if not named["close"] and not named[ADJUSTED]:
        named["close"] = next((w for w in words if len(w) > 4 and meaning(w)[0] == "close"), None)
    style = str.lower if (named["close"] or "").islower() else str.title
    headers = {
        role: name or style(role) for role, name in named.items() if name or role != ADJUSTED
    }
    headers = {role: name for role, name in headers.items() if role in {*bars, TIME, ADJUSTED}}
    return headers | {str(name): str(name) for name in bars if name not in {*named, SYMBOL}}


def guessed_layout(
    bars: pd.DataFrame, headers: Mapping[str, str], separator: str, symbols: Sequence[str]
) -> FileLayout:
    """With `symbols`, the file has a column of closes under each of those names."""
    cells = [(role, _iso_format(bars) if role == TIME else "", "") for role in headers]
    names = list(headers.values())
    if symbols:
        cells, names = [cells[0], *(("close", "", s) for s in symbols)], [headers[TIME], *symbols]
    heading = io.StringIO()
    csv.writer(heading, delimiter=separator, lineterminator="").writerow(names)
    return FileLayout([heading.getvalue()], cells, separator)


def headerless_layout(
    bars: pd.DataFrame, names: Sequence[str], separator: str, symbols: Collection[str]
) -> FileLayout:
    """Return a file with no header, whose columns hold what the script's `names` for them mean.

    If they name no close, the columns are a time and the five fields, or a time and a close.
    """
    roles = [name if name in bars or name in symbols else _role([name]) for name in names]
    if not {"close", ADJUSTED, *symbols} & set(roles):
        roles = [TIME, "close"] if len(names) == 2 else [TIME, *FIELDS, *[""] * len(names)]
        roles = roles[: len(names) or 1 + len(FIELDS)]
    elif TIME not in roles:  # pandas takes a first column that has no name as the index
        roles = [TIME, *(roles if roles[0] else roles[1:])]
    forms = iter(["%Y-%m-%d", "%H:%M:%S"] if roles.count(TIME) == 2 else [])
    cells = [
        ("close", "", role)
        if role in symbols
        else (role, next(forms, _iso_format(bars)) if role == TIME else "", "")
        for role in roles
    ]
    return FileLayout([], cells, separator)


def _iso_format(bars: pd.DataFrame) -> str:
    index = pd.DatetimeIndex(bars.index)
    return "%Y-%m-%d" if index.tz is None and index.is_normalized else "%Y-%m-%d %H:%M:%S"


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _role(names: Sequence[str]) -> str:
    """yfinance writes Price, Ticker and Date above its times, so a time's name wins."""
    roles = [meaning(name)[0] or qualified(name)[0] for name in names]
    known = [role for role in roles if role]
    return TIME if TIME in known else next((r for r in known if r != SYMBOL), "".join(known[:1]))


def _time_format(column: Sequence[str]) -> tuple[str, pd.DatetimeIndex] | None:
    """Return the format under which these cells are times, closest together, and those times."""
    first = column[0].strip()
    if first.isdecimal() and (unit := EPOCHS.get(len(first))):
        numbers: Any = pd.to_numeric(pd.Series(column), errors="coerce")
        return unit, pd.DatetimeIndex(pd.to_datetime(numbers, unit=unit, errors="coerce"))
    if re.fullmatch(r"[2-6]\d{4}", first):
        days: Any = pd.to_numeric(pd.Series(column), errors="coerce").clip(0, 10**5)
        return SERIAL, pd.DatetimeIndex(SERIAL_START + pd.to_timedelta(days, unit="D"))
    with warnings.catch_warnings(action="ignore"):
        forms = [guess_datetime_format(first, dayfirst=order) for order in (False, True)]
    forms += [form for pattern, form in CLOCKS.items() if re.fullmatch(pattern, first)]
    forms += ["%m/%d/%y", "%d/%m/%y", "%d-%b-%y", "%d.%m.%y", "%d-%m-%y"]
    readings = [
        (form, pd.to_datetime(list(map(str.strip, column)), format=form, errors="coerce", utc=True))
        for form in dict.fromkeys(forms)
        if form and len(first) > 4
    ]
    whole = [reading for reading in readings if not reading[1].hasnans]
    return min(
        whole,
        key=lambda each: abs((each[1][1:] - each[1][:-1]).total_seconds().to_numpy()).sum(),
        default=None,
    )


def _number_format(column: Sequence[str], separator: str) -> str:
    """Return a pattern such as "$,." or ".,M": a currency, the two marks and a multiple."""
    found = [match for cell in column if (match := NUMBER.fullmatch(cell.strip()))]
    if not found:
        return ""
    with_comma = [match[0] for match in found if "," in match[0]]
    is_decimal = separator != "," and any(c.rfind(",") > c.rfind(".") for c in with_comma)
    marks = " ," if is_decimal else ",." if with_comma else " ."
    form = f"{found[0][1]}{marks}{found[0][2]}"
    return "" if form == " ." else form


def _written(bars: pd.DataFrame, role: str, form: str) -> Any:
    index = pd.DatetimeIndex(bars.index)
    if role == TIME:
        if form == SERIAL:
            return (index.tz_localize(None) - SERIAL_START).days.tolist()
        if form in EPOCHS.values():
            return index.as_unit(form).asi8.tolist()  # type: ignore[arg-type]
        return index.strftime(form if index.tz else form.replace("%z", "+00:00")).tolist()
    if role == ROW:
        return range(len(bars))
    column = bars.get(role, bars["close"] if role == ADJUSTED else None)
    if column is None:
        return [""] * len(bars)
    if not form or column.dtype.kind not in "fiu":
        return column.astype(object).where(column.notna(), "").tolist()
    currency, thousands, decimal, multiple = re.findall(r"(.?)([ ,])([.,])(.?)$", form)[0]
    marks = str.maketrans({",": thousands.strip(), ".": decimal})
    numbers = (column / MULTIPLES[multiple]).tolist()
    return [f"{currency}{n:,}".translate(marks) + multiple if n == n else "" for n in numbers]
