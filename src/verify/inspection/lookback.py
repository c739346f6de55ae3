"""Find how many bars back or ahead a signal function can read, by calling it on a stand-in.

The stand-in has no values. It allows only operations that work row by row or over a fixed number of
rows, and adds up those numbers. So it sees a lookback however the code holds or computes it, and in
whichever module. Any other use of the table means that the reach is unknown.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from backtester.data.bar_table import BarTable

LONG_TABLE = 20_000  # bars, from which probes run on windows and so need the reach
SCALARS = (int, float, str, type, type(None), np.generic, date, timedelta)
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
ROW_BY_ROW = {
    *(*ARITHMETIC, *COMPARISONS, "div", "abs", "round", "clip", "between", "isna", "notna"),
    *("astype", "copy", "rename", "to_numpy", "fillna"),
}
PROPERTIES = {
    *("values", "loc", "dt", "minute", "hour", "day", "month"),
    *("day_of_week", "dayofweek", "weekday"),
}
STATISTICS = {
    *("mean", "sum", "std", "var", "min", "max", "median", "quantile", "rank", "skew", "kurt"),
    *("count", "corr", "cov"),
}
NUMPY_FUNCTIONS = (np.where, np.clip, np.nan_to_num, np.round)
DECAYS = 28  # mean lifetimes, after which a bar's weight in an exponential mean is under 1e-12


def bars_reached(signal: Callable[[Any], object], table: BarTable) -> int | None:
    """Return a limit on the bars between a weight and any value it rests on, or None if unknown."""
    if (np.diff(table.times) < 0).any():  # neighbouring rows may then be far apart in time
        return None
    tally = _Tally({name: column.hasnans for name, column in table.frame.items()})
    try:
        weights = signal(_Rows(tally, is_frame=True))
    except (Exception, SystemExit):
        return None
    # Entries and exits come as a tuple or a frame, and a position lasts from one to the other.
    is_column = type(weights) is _Rows and not weights.is_frame
    return tally.bars if is_column and tally.is_known else None


@dataclass
class _Tally:
    """What the code has done so far, with the table and with all that it made from it."""

    columns: dict[Any, bool]  # whether each has missing values
    bars: int = 0
    has_gaps: bool = False
    is_known: bool = True  # kept here, since the code may catch the error

    def refuse(self) -> NoReturn:
        self.is_known = False
        raise TypeError("The verifier's stand-in for the table cannot do this.")

    def note(self, *operands: object) -> None:
        """Allow only single values and columns, since an array is tied to the table's length."""
        for operand in operands:
            if not issubclass(type(operand), (_Rows, *SCALARS)):
                self.refuse()
            self.has_gaps |= issubclass(type(operand), float) and operand != operand

    def add(self, bars: Any, *, skips_gaps: bool = False) -> None:
        """An operation that skips gaps carries a value on for as long as they last."""
        if not issubclass(type(bars), int | np.integer) or (skips_gaps and self.has_gaps):
            self.refuse()
        self.bars += abs(operator.index(bars))


class _Rows:
    """Stands in for the table, or for a column with a value for each of its rows."""

    __slots__ = ("__tally", "is_frame")

    def __init__(self, tally: _Tally, is_frame: bool = False) -> None:
        self.__tally, self.is_frame = tally, is_frame

    def __getattr__(self, name: str) -> Any:
        if name in ROW_BY_ROW:
            return self.__row_by_row
        if name in PROPERTIES and name not in self.__tally.columns:
            return self
        return self.__refuse() if hasattr(pd.DataFrame, name) else self[name]

    def __getitem__(self, key: Any) -> "_Rows":
        tally = self.__tally
        for name in key if type(key) is list else [key]:
            if type(name) is not str or name not in tally.columns:
                tally.refuse()
            tally.has_gaps |= tally.columns[name]
        return _Rows(tally, type(key) is list)

    def __setitem__(self, key: Any, value: object) -> None:
        self.__tally.note(value)
        for part in key if type(key) is tuple else [key]:
            if type(part) is str:
                self.__tally.columns[part] = False
            elif type(part) is _Rows:
                self.__tally.has_gaps = True  # the other rows may be left empty
            else:
                self.__refuse()

    def assign(self, **columns: object) -> "_Rows":
        for name, column in columns.items():
            self[name] = column
        return self

    def where(self, condition: object, other: object = math.nan) -> "_Rows":
        return self.__row_by_row(condition, other)

    mask = where

    def replace(self, old: object, new: object) -> "_Rows":
        return self.__row_by_row(old, new)

    def shift(self, periods: int = 1, fill_value: object = None) -> "_Rows":
        self.__tally.add(periods)
        return self.__row_by_row(fill_value)

    diff = shift

    def pct_change(self, periods: int = 1, fill_method: None = None) -> "_Rows":
        self.__tally.add(periods, skips_gaps=True)  # as it does before pandas 3
        return self

    def rolling(self, window: int, min_periods: int = 0, center: bool = False) -> "_Moving":
        self.__tally.add(window)
        return _Moving(self.__tally, self.__row_by_row)

    def ewm(
        self,
        com: float = 0,
        span: float = 0,
        halflife: float = 0,
        alpha: float = 1,
        min_periods: int = 0,
        adjust: bool = True,
    ) -> "_Moving":
        lifetime = max(com + 1, (span + 1) / 2, halflife / math.log(2), 1 / alpha)
        self.__tally.add(math.ceil(max(DECAYS * lifetime, min_periods)), skips_gaps=True)
        return _Moving(self.__tally, self.__row_by_row)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> "_Rows":
        if method != "__call__" or ufunc.signature:  # it accumulates, or multiplies matrices
            self.__refuse()
        return self.__row_by_row(*args, **kwargs)

    def __array_function__(self, function: object, _: object, args: Any, kwargs: Any) -> "_Rows":
        if function not in NUMPY_FUNCTIONS or (function is np.where and len(args) == 1):
            self.__refuse()
        return self.__row_by_row(*args, **kwargs)

    def __row_by_row(self, /, *args: object, **kwargs: object) -> "_Rows":
        if kwargs.keys() & {"method", "limit"}:  # these fill a row from others, or count rows
            self.__refuse()
        self.__tally.note(*args, *kwargs.values())
        return self

    def __refuse(self, *_: object) -> NoReturn:
        self.__tally.refuse()

    __len__ = __iter__ = __bool__ = __reduce_ex__ = __refuse
    __class__ = property(__refuse)  # `isinstance` must not lead the code down another path


def _operate(rows: _Rows, *other: object) -> Any:
    return rows.add(*other)


for _name in (*ARITHMETIC, "and", "or", "xor"):
    setattr(_Rows, f"__r{_name}__", _operate)
for _name in (*ARITHMETIC, *COMPARISONS, "and", "or", "xor", "neg", "abs", "invert"):
    setattr(_Rows, f"__{_name}__", _operate)


@dataclass(frozen=True)
class _Moving:
    """Stands in for what `rolling` and `ewm` return."""

    tally: _Tally
    statistic: Callable[..., _Rows]

    def __getattr__(self, name: str) -> Callable[..., _Rows]:
        return self.statistic if name in STATISTICS else self.tally.refuse()
