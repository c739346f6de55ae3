"""Splits, dividends and delistings, for prices that are raw."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import pandas as pd

from backtester.data.errors import DataError
from backtester.data.market import MarketData
from backtester.errors import UsageError, UsageTypeError
from backtester.money import Number, not_negative, positive, to_count, to_number
from backtester.times import TimeLike, in_zone, nanos_of, spell_time, to_timestamp

# A smaller split cannot be told from an ordinary overnight gap.
VISIBLE_SPLIT = math.log(1.2)
# Vendors write 0 for no dividend, and 0 or 1 for no split.
NO_ACTION = {"split": r"[01](\.0*)?", "dividend": r"0(\.0*)?"}
SYNONYMS = {
    **dict.fromkeys(("splits", "stock splits", "stock_splits"), "split"),
    **dict.fromkeys(("timestamp", "ex-date", "ex_date"), "date"),
    "dividends": "dividend",
    "ticker": "symbol",
}


def _day(value: TimeLike) -> pd.Timestamp:
    return to_timestamp(value, "date").tz_localize(None).normalize()


@dataclass(frozen=True, init=False)
class Split:
    """From `date` on, every `old` shares are `new` shares."""

    date: pd.Timestamp
    symbol: str
    new: int
    old: int

    def __init__(self, date: TimeLike, symbol: str, new: int, old: int = 1) -> None:
        ratio = {"new": to_count(new, "new", least=1), "old": to_count(old, "old", least=1)}
        self.__dict__.update(date=_day(date), symbol=str(symbol), **ratio)


@dataclass(frozen=True, init=False)
class Dividend:
    """`amount` a share, for the holders at the last close before the ex-date `date`."""

    date: pd.Timestamp
    symbol: str
    amount: Decimal

    def __init__(self, date: TimeLike, symbol: str, amount: Number) -> None:
        paid = positive(to_number(amount, "amount"), "amount")
        self.__dict__.update(date=_day(date), symbol=str(symbol), amount=paid)


@dataclass(frozen=True, init=False)
class Delisting:
    """Holders get `price` a share, which may be zero, or by default the last close."""

    date: pd.Timestamp
    symbol: str
    price: Decimal | None

    def __init__(self, date: TimeLike, symbol: str, price: Number | None = None) -> None:
        paid = None if price is None else not_negative(to_number(price, "price"), "price")
        self.__dict__.update(date=_day(date), symbol=str(symbol), price=paid)


Action: TypeAlias = Split | Dividend | Delisting
ActionsLike: TypeAlias = Iterable[Action] | pd.DataFrame
KINDS = (Split, Dividend, Delisting)  # in the order in which those of one day apply


def start_of(action: Action, data: MarketData) -> int:
    return nanos_of(in_zone(action.date, data.zone))


class Actions:
    """A run's actions, in the order in which they apply."""

    def __init__(self, actions: ActionsLike | None) -> None:
        if isinstance(actions, pd.DataFrame):
            actions = _from_frame(actions)
        given = (
            list(actions) if isinstance(actions, Iterable) else [actions] * (actions is not None)
        )
        if not all(isinstance(action, KINDS) for action in given):
            raise UsageTypeError(
                "actions must be a list of Split, Dividend and Delisting, or a DataFrame."
            )
        checked: list[Any] = given
        self.all: list[Action] = sorted(
            checked, key=lambda a: (a.date, KINDS.index(type(a)), a.symbol)
        )
        counts: Counter[object] = Counter(
            a.symbol if isinstance(a, Delisting) else a for a in self.all
        )
        for action in self.all:
            if counts[action] > 1 or (isinstance(action, Delisting) and counts[action.symbol] > 1):
                raise DataError(f"{_name(action)} is listed twice. Keep one, or add the amounts.")

    def until(self, data: MarketData) -> "Actions":
        """Only those that apply by the last of these bars."""
        last = data.timeline[-1]
        return Actions(a for a in self.all if a.symbol in data.tracks and start_of(a, data) <= last)

    def require_applicable(self, data: MarketData) -> None:
        included = data.sheet.provenance.includes if self.all else ()
        for action in self.all:
            if action.symbol not in data.tracks:
                raise DataError(f"{_name(action)} is for a symbol that is not in {data}.")
            if f"{type(action).__name__.lower()}s" in included:
                raise DataError(
                    f"{_name(action)} is already in these prices, which are adjusted. "
                    "Leave it out of actions=, or load raw prices."
                )
            if isinstance(action, Split):
                _require_visible(action, data)
            elif isinstance(action, Delisting):
                last = pd.Timestamp(data.tracks[action.symbol].times[-1], tz="UTC")
                if _day(last.tz_convert(data.zone)) > action.date:
                    raise DataError(f"{_name(action)} comes before its last bar. Correct the date.")


def _name(action: Action) -> str:
    return f"The {type(action).__name__.lower()} of {action.symbol} on {spell_time(action.date)}"


def _require_visible(split: Split, data: MarketData) -> None:
    track = data.tracks[split.symbol]
    bar, expected = track.count_until(start_of(split, data) - 1), math.log(split.old / split.new)
    if 0 < bar < len(track.times) and abs(expected) >= VISIBLE_SPLIT:
        before, after = track.values["close"][bar - 1], track.values["open"][bar]
        if math.log(after / before) / expected < 0.5:
            raise DataError(
                f"{_name(split)} ({split.new} for {split.old}) does not show in the prices, which "
                f"go from {before:g} to {after:g}. If they are adjusted already, leave it out of "
                "actions=. Otherwise check its date and ratio."
            )


def _from_frame(frame: pd.DataFrame) -> Iterator[Action]:
    table = frame.reset_index(allow_duplicates=True).rename(columns=_role)
    table = table.loc[:, ~table.columns.duplicated(keep="last")]
    kinds: dict[str, Callable[..., Action]] = {
        "split": _split,
        "dividend": Dividend,
        "delisting": Delisting,
    }
    if not {"date", "symbol"} <= set(table) or not kinds.keys() & set(table):
        raise DataError(
            "A table of actions needs the columns date and symbol, and at least one of split, "
            f"dividend and delisting. It has {list(frame.columns)}."
        )
    if strangers := [
        name for name in table if re.search("split|divid", str(name)) and name not in kinds
    ]:
        raise DataError(f"Rename the column {strangers[0]!r} to split or dividend, or drop it.")
    for kind in kinds.keys() & set(table):
        for day, symbol, value in table[["date", "symbol", kind]].dropna(subset=kind).to_numpy():
            if not re.fullmatch(NO_ACTION.get(kind, "(?!)"), str(value)):
                yield kinds[kind](day, str(symbol), value)


def _role(header: object) -> str:
    name = str(header).strip().lower()
    return SYNONYMS.get(name, name)


def _split(date: TimeLike, symbol: str, value: object) -> Split:
    try:
        first, _, second = str(value).replace("/", ":").partition(":")
        new, old = (Fraction(to_number(term, "split")) for term in (first, second or 1))
        # 0.333333 stands for a third; a ratio with two terms is exact as it is.
        ratio = new / old if second else new.limit_denominator(10_000)
    except (ValueError, ZeroDivisionError):
        raise UsageError(f'A split is a ratio such as 2, 0.1 or "3:2", not {value!r}.') from None
    return Split(date, symbol, ratio.numerator, ratio.denominator)
