"""Refuse bars that cannot be right, and widen the ranges that are only slightly too narrow."""

from collections.abc import Mapping

import numpy as np

from backtester.data.bar_table import PRICES, Floats, Mask, SymbolBars
from backtester.data.files.symbol_bars import Parsed
from backtester.data.files.table import refusal
from backtester.data.provenance import StatedRange

NOT_POSITIVE = "is not above zero"
FLOAT_NOISE = 1e-9
SLIGHT = 0.05  # the share of the price by which an open or a close may lie outside the range
CENT = 0.01  # a miss of one cent is allowed too, however low the price
# So many bars outside their range mean that a column is mistaken, or adjusted unlike the others.
HABIT_SHARE, HABIT_COUNT = 1 / 3, 5


def require_sound(parsed: Parsed, by_symbol: Mapping[str, SymbolBars], any_sign: bool) -> None:
    """Raise DataError for the first row with a gross error, and count the rows that have one."""
    found = []
    for symbol, bars in by_symbol.items():
        faults = {fault: wrong for fault, wrong in _faults(bars.values).items() if wrong.any()}
        if any_sign:
            faults = {f: wrong for f, wrong in faults.items() if not f.endswith(NOT_POSITIVE)}
        if bars.closes_only:
            faults = {f: wrong for f, wrong in faults.items() if f.split()[1] in bars.columns}
        if faults:
            bad = np.flatnonzero(np.logical_or.reduce(list(faults.values())))
            bar = bad[bars.rows[bad].argmin()]
            fault = next(fault for fault, wrong in faults.items() if wrong[bar])
            found.append((bars.rows[bar], symbol, bar, fault, bars.rows[bad]))
    if not found:
        return
    row, symbol, bar, fault, _ = min(found, key=lambda item: item[:2])
    bars = by_symbol[symbol]
    cells = ", ".join(f"{field} {bars.values[field][bar]:.12g}" for field in bars.columns)
    futures = " For futures, pass negative_prices=True (--negative-prices)."
    raise refusal(
        parsed.table,
        np.unique(np.concatenate([rows for *_, rows in found])),
        f"{fault}{f' for {symbol}' if len(parsed.layout.blocks) > 1 else ''} on {parsed.when(row)} "
        f"({cells}). Correct or remove each impossible bar, or if the columns are mistaken, name "
        f"them with columns= (--column).{futures * fault.endswith(NOT_POSITIVE)}",
    )


def is_sound(bars: SymbolBars) -> bool:
    """Whether no bar has a gross error. The prices may have any sign."""
    faults = _faults(bars.values).items()
    return not any(wrong.any() for fault, wrong in faults if not fault.endswith(NOT_POSITIVE))


def widen_ranges(
    parsed: Parsed, by_symbol: Mapping[str, SymbolBars]
) -> tuple[dict[int, Floats], dict[str, tuple[StatedRange, ...]]]:
    """Stretch each high and low to hold the open and the close.

    Returns the columns that changed, by position, and the ranges as the table gave them.
    """
    columns: dict[int, Floats] = {}
    stated, rows = {}, []
    for symbol, bars in by_symbol.items():
        if not (bad := np.flatnonzero(_is_outside(bars.values))).size:
            continue
        prices = {field: bars.values[field][bad] for field in PRICES}
        for field, extreme in (("high", np.max), ("low", np.min)):
            at = bars.columns[field]
            if at not in columns:
                columns[at] = parsed.numbers[at].copy()
            columns[at][bars.rows[bad]] = extreme(list(prices.values()), axis=0)
        ranges = (part.tolist() for part in (bars.times[bad], prices["low"], prices["high"]))
        stated[symbol] = tuple(map(StatedRange, *ranges))
        rows += bars.rows[bad].tolist()
    if rows:
        parsed.table.notes.append(
            f"Widened the range of {len(rows):,} bar{'s' * (len(rows) > 1)} to hold an open or a "
            f"close just outside it (first: {parsed.table.place(min(rows))})."
        )
    return columns, stated


def _is_outside(values: Mapping[str, Floats]) -> Mask:
    ends = values["open"], values["close"]
    with np.errstate(over="ignore"):
        above = np.maximum(*ends) > _raised(values["high"])
        return np.asarray(above | (-np.minimum(*ends) > _raised(-values["low"])))


def _raised(prices: Floats) -> Floats:
    return np.asarray(prices * (1 + np.copysign(FLOAT_NOISE, prices)))


def _faults(values: Mapping[str, Floats]) -> dict[str, Mask]:
    high, low = values["high"], values["low"]
    with np.errstate(all="ignore"):
        faults = {
            **{f"the {field} is missing": np.isnan(values[field]) for field in PRICES},
            **{f"the {field} is infinite": np.isinf(column) for field, column in values.items()},
            **{f"the {field} {NOT_POSITIVE}": values[field] <= 0 for field in PRICES},
            "the high is below the low": _raised(high) < low,
        }
        if count := np.count_nonzero(_is_outside(values)):
            is_habit = count >= HABIT_COUNT and count > HABIT_SHARE * len(high)
            in_cents = np.all([np.isclose(values[f], values[f].round(2)) for f in PRICES], axis=0)
            size = np.abs(low)
            slack = (not is_habit) * np.maximum(SLIGHT * size, CENT * in_cents) + FLOAT_NOISE * size
            for end in ("open", "close"):
                faults[f"the {end} is above the high"] = values[end] > high + slack
                faults[f"the {end} is below the low"] = values[end] < low - slack
    return {**faults, "the volume is negative": values["volume"] < 0}
