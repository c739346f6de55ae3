"""`check_features` and `check_backtesting`."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import pandas as pd

from backtester import MarketData, UsageError
from backtester.core.errors import UsageTypeError
from backtester.core.times import first_after, nanos_of
from backtester.data.bar_table import BarTable
from backtester.data.files import ReadOptions
from backtester.data.polars_frames import is_polars
from backtester.isolation.lock import process_lock
from verify.features.assess import assess, not_assessed
from verify.features.reading import read_table
from verify.features.report import Assessment, FeatureReport, Section
from verify.features.table import FEWEST_ROWS, UnusableTableError, bar_table_of
from verify.subjects.adapters import backtesting_py
from verify.subjects.adapters.features import FeatureSubject
from verify.subjects.loading import source_of
from verify.subjects.options import ProbeOptions, ProbeSettings

Raw: TypeAlias = "pd.DataFrame | pd.Series[Any] | MarketData | str | os.PathLike[str]"

AVAILABLE = "A divergence here shows that the future was available, not that it was traded."
AFTER_FEATURES = (
    f"{AVAILABLE} A training label diverges by design; to see whether a decision moves, verify "
    "the strategy."
)
AFTER_STATE = f"{AVAILABLE.replace('here', 'in state')} The orders say whether it was."


@process_lock
def check_features(
    fn: object,
    raw: Raw,
    *,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[ProbeOptions],
) -> FeatureReport:
    """Check whether any feature's value on a row depends on later rows.

    The function is run again on tables whose later rows are cut off or rewritten, and each column
    of its results is compared. See docs/guides/features.md.

    Args:
        fn: A function, or "file.py:name". It is called as `fn(raw, **params)`, and may return a
            DataFrame, a Series, an array, or a dict or tuple of them.
        raw: The table to call it on: a DataFrame, a Series, MarketData or a file's path.
        params: Keyword arguments for `fn`.
        **options: The probe options of `verify_strategy`: `exhaustive`, `max_calls`, `seed`,
            `model_files`, `trained_until`, `jobs`, `timeout`, `max_memory_mb`, `sandbox` and
            `progress`.

    Returns:
        A `FeatureReport`, with a status for the whole function and for each column.

    Raises:
        UsageError: If `fn` cannot be found, `raw` is not a table, or an option is invalid.

    Example:
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import check_features
        >>> def features(bars):
        ...     return {"past": bars["close"].diff(), "ahead": bars["close"].shift(-1)}
        >>> report = check_features(features, random_walk(30, seed=1))
        >>> print(report.channels["ahead"].status, report.channels["past"].status)
        DIVERGENCE_OBSERVED NO_DIVERGENCE_OBSERVED
    """
    probing, (frame, notes) = ProbeSettings.checked(options), _table(raw)
    source = source_of(named(fn), dict(params or {}))
    try:
        bar_table = bar_table_of(frame)
    except UnusableTableError as error:
        return FeatureReport(source.name, {"features": not_assessed("features", str(error))}, notes)
    first = _first_judged(bar_table, probing)
    subject = FeatureSubject(source, first, as_series=isinstance(raw, pd.Series))
    section, _ = assess("features", subject, bar_table, probing, first)
    notes += (AFTER_FEATURES,) * (section.status is Assessment.DIVERGENCE_OBSERVED)
    return FeatureReport(source.name, {"features": section}, notes + _vouching(probing))


@process_lock
def check_backtesting(
    strategy: object,
    raw: Raw,
    *,
    prepare: object = None,
    params: Mapping[str, Any] | None = None,
    broker: Mapping[str, Any] | None = None,
    **options: Unpack[ProbeOptions],
) -> FeatureReport:
    """Check a backtesting.py strategy for look-ahead, in its state after `init()` and its orders.

    Args:
        strategy: The strategy's class, or "file.py:Class".
        raw: The table to run it on: a DataFrame, MarketData or a file's path.
        prepare: A function, or "file.py:name", that turns `raw` into the table for `Backtest`.
            It is checked along with the strategy.
        params: Values for the strategy's parameters.
        broker: Keywords for `Backtest`, such as `cash` and `trade_on_close`.
        **options: The probe options of `verify_strategy`: `exhaustive`, `max_calls`, `seed`,
            `model_files`, `trained_until`, `jobs`, `timeout`, `max_memory_mb`, `sandbox` and
            `progress`.

    Returns:
        A `FeatureReport` with the sections "state" and "orders".

    Raises:
        UsageError: If backtesting.py is missing or of an untested version, the strategy cannot
            be found, or a setting is invalid.

    Example:
        >>> from backtesting import Strategy
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import check_backtesting
        >>> class Peek(Strategy):
        ...     def init(self):
        ...         self.tomorrow = self.I(lambda: self.data.Close.s.shift(-1))
        ...     def next(self):
        ...         pass
        >>> bars = random_walk(20, seed=1).set_index("timestamp").rename(columns=str.title)
        >>> print(check_backtesting(Peek, bars, max_calls=10).sections["state"].status)
        DIVERGENCE_OBSERVED
    """
    backtesting_py.require_tested_version()
    probing, (frame, notes) = ProbeSettings.checked(options), _table(raw)
    source = backtesting_py.PairSource(named(strategy), named(prepare), dict(params or {}))
    terms = {**backtesting_py.BROKER_DEFAULTS, **(broker or {})}
    if unknown := terms.keys() - backtesting_py.BROKER_DEFAULTS.keys():
        known = ", ".join(backtesting_py.BROKER_DEFAULTS)
        raise UsageError(f"Unknown broker setting {min(unknown)!r}. The settings are {known}.")
    try:
        bar_table = bar_table_of(frame)
    except UnusableTableError as error:
        sections = {name: not_assessed(name, str(error)) for name in ("state", "orders")}
        return FeatureReport(source.name, sections, notes)
    first, middle = (
        _first_judged(bar_table, probing),
        int(bar_table.times[len(bar_table.times) // 2]),
    )
    shared = source, terms, first, backtesting_py.sample_closes(bar_table)
    at_init = backtesting_py.StateSubject(*shared, middle)
    state, record = assess("state", at_init, bar_table, probing, first)
    if record is None:
        orders = not_assessed("orders", state.reason)
    else:
        state, blank = _titled(state, record["titles"]), frozenset(record["blank"])
        in_next = backtesting_py.OrderSubject(*shared, blank, record["unwrapped"])
        orders, _ = assess("orders", in_next, bar_table, probing, first)
    notes += (AFTER_STATE,) * (state.status is Assessment.DIVERGENCE_OBSERVED)
    return FeatureReport(
        source.name, {"state": state, "orders": orders}, notes + _vouching(probing)
    )


def _titled(section: Section, titles: Mapping[str, str]) -> Section:
    """Add each indicator's own name to the text, which otherwise gives only its position."""

    def titled(text: str) -> str:
        return re.sub(r"indicator \d+", lambda at: f'{at[0]} ("{titles.get(at[0])}")', text)

    channels = tuple(replace(c, summary=titled(c.summary)) for c in section.channels)
    return replace(section, reason=titled(section.reason), channels=channels) if titles else section


def named(code: object) -> object:
    """Return `code`. Raises UsageError for a path that lacks its ":name"."""
    if isinstance(code, str | os.PathLike):
        file, _, name = os.fspath(code).rpartition(":")
        if not (file and name.isidentifier()):
            raise UsageError(f"Name the function or class too, as in {os.fspath(code)}:name.")
    return code


def _table(raw: object) -> tuple[pd.DataFrame, tuple[str, ...]]:
    if isinstance(raw, str | os.PathLike):
        return read_table(Path(raw), ReadOptions())
    if isinstance(raw, MarketData):
        return raw.bar_table.frame, ()
    if isinstance(raw, pd.Series):
        return raw.to_frame(), ()
    if isinstance(raw, pd.DataFrame):
        return raw, ()
    if is_polars(raw):
        raise UsageTypeError(
            "Feature functions are probed in pandas. Pass table.to_pandas(), and wrap a polars "
            "function as lambda df: function(pl.from_pandas(df)).to_pandas()."
        )
    raise UsageTypeError(
        f"The table must be a DataFrame, a Series, MarketData or a path, not {type(raw).__name__}."
    )


def _first_judged(bar_table: BarTable, probing: ProbeSettings) -> int:
    if probing.trained_until is None:
        return int(bar_table.times[0])
    if not isinstance(bar_table.labels, pd.DatetimeIndex):
        raise UsageError("trained_until needs a table with times, and this one has row numbers.")
    start = nanos_of(first_after(probing.trained_until, bar_table.zone))
    if (bar_table.times >= start).sum() < FEWEST_ROWS:
        raise UsageError("trained_until leaves too few later rows to judge.")
    return start


def _vouching(probing: ProbeSettings) -> tuple[str, ...]:
    note = "You vouched for its models, so only rows after trained_until were judged."
    return () if probing.trained_until is None else (note,)
