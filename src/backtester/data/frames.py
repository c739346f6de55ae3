"""Find the bars in a user's DataFrame, and refuse those that cannot be right."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtester.data.errors import DataError
from backtester.data.sheet import FIELDS, PRICES, Floats, Sheet, Track
from backtester.times import to_nanos

TIME_HEADERS = ("timestamp", "datetime", "date", "time")
FLOAT_NOISE = 1e-9


def read_frame(frame: pd.DataFrame, source: str, symbol: str) -> Sheet:
    """`source` names the table in errors, and `symbol` a table that has no symbol column."""
    headers = {str(name).strip().lower(): at for at, name in enumerate(frame.columns)}
    columns = {field: headers[field] for field in FIELDS if field in headers}
    if missing := [field for field in PRICES if field not in columns]:
        raise DataError(
            f"{source} has no {' or '.join(missing)} column, only {list(frame.columns)}. "
            "Bars need open, high, low and close."
        )
    if frame.empty:
        raise DataError(f"{source} has no rows.")
    labels = _column(frame, headers, TIME_HEADERS)
    labels = frame.index if labels is None else labels
    stamps = _stamps(labels, source)
    times = to_nanos(stamps)
    values = {
        field: _numbers(frame.iloc[:, columns[field]], source)
        if field in columns
        else np.full(len(frame), np.nan)
        for field in FIELDS
    }
    _require_sound(values, labels, source)
    symbols = _column(frame, headers, ("symbol", "ticker"))
    names = np.full(len(frame), symbol) if symbols is None else symbols.astype(str).to_numpy()
    tracks = {}
    for name, rows in sorted(pd.Series(times).groupby(names).indices.items()):
        rows = np.asarray(rows)[np.argsort(times[rows], kind="stable")]
        if (repeats := np.flatnonzero(np.diff(times[rows]) == 0)).size:
            raise DataError(
                f"{source} has two bars of {name} for {labels[rows[repeats[0]]]}. Keep one."
            )
        bars = {field: values[field][rows] for field in FIELDS}
        tracks[str(name)] = Track(times[rows], bars, rows, columns)
    known = {*FIELDS, *TIME_HEADERS, "symbol", "ticker"}
    extras = tuple(at for name, at in headers.items() if name not in known)
    return Sheet(frame, times, labels, stamps.tz, tracks, extras)


def _column(
    frame: pd.DataFrame, headers: Mapping[str, int], names: tuple[str, ...]
) -> "pd.Index[Any] | None":
    levels = [str(name).lower() for name in frame.index.names]
    for name in names:
        if name in headers:
            column: pd.Index[Any] = pd.Index(frame.iloc[:, headers[name]])
            return column
        if name in levels:
            return frame.index.get_level_values(levels.index(name))
    return None


def _stamps(labels: "pd.Index[Any]", source: str) -> pd.DatetimeIndex:
    if pd.api.types.is_numeric_dtype(labels):
        raise DataError(f"{source} has no times. Add a date column, or use a DatetimeIndex.")
    stamps = pd.DatetimeIndex(pd.to_datetime(labels, format="ISO8601", errors="coerce"))
    if stamps.hasnans:
        raise DataError(
            f"{source} has the time {labels[stamps.isna()][0]!r}. Write times as 2024-01-31 09:30."
        )
    is_daily = (stamps == stamps.normalize()).all()
    return stamps.tz_localize(None) if is_daily else stamps


def _numbers(column: "pd.Series[Any]", source: str) -> Floats:
    try:
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(f"{source}: the {column.name} column is not numbers ({error}).") from None


def _require_sound(values: Mapping[str, Floats], labels: "pd.Index[Any]", source: str) -> None:
    prices = np.stack([values[field] for field in PRICES])
    faults = {
        "a price is missing": ~np.isfinite(prices).all(axis=0),
        "a price is not above zero": (prices <= 0).any(axis=0),
        "the high is not the highest price": prices.max(0) > values["high"] * (1 + FLOAT_NOISE),
        "the low is not the lowest price": prices.min(0) < values["low"] * (1 - FLOAT_NOISE),
        "the volume is negative": values["volume"] < 0,
    }
    for fault, rows in faults.items():
        if rows.any():
            raise DataError(f"{source}, {labels[rows][0]}: {fault}. Correct or remove that row.")
