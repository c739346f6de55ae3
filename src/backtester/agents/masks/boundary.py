"""The one place where real values become masked ones, and back."""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from backtester.agents.masks.calendar import Calendar
from backtester.agents.masks.dates import as_written
from backtester.agents.masks.fields import Field, field_of
from backtester.agents.masks.firms import Firms
from backtester.agents.masks.frames import masked_frame
from backtester.agents.masks.names import Names
from backtester.agents.masks.prose import DATE, NAME, NUMERAL, Prose, embedded_json
from backtester.agents.masks.settings import Masks, draw
from backtester.agents.tool import Json, ToolError
from backtester.data.market import MarketData
from backtester.errors import UsageError
from backtester.money import to_number
from backtester.times import to_timestamp

_SCALED = (Field.PRICE, Field.QUANTITY, Field.VOLUME)
_LARGEST_EXPONENT = 30


class Boundary:
    """One run's masks. With none, it only converts types."""

    def __init__(
        self, masks: Masks | None, data: MarketData, *, whole_shares: bool, well_formed: bool
    ) -> None:
        self._masks = masks
        self._universe = frozenset(data.symbols) | data.sheet.unlisted
        self._only = data.symbols[0] if len(self._universe) == 1 else None
        self._names = self._calendar = None
        aliases: dict[str, Iterable[str]] = dict.fromkeys(sorted(self._universe), ())
        if masks and masks.names is not False:
            aliases |= masks.names if isinstance(masks.names, Mapping) else {}
            self._names = Names(aliases)
        if masks and masks.dates:
            style = "invented" if well_formed else masks.dates
            self._calendar = Calendar(style, data, draw(masks, "calendar"))
        self._firms = Firms(masks, aliases, whole_shares)
        self._prose = Prose(self._names, self._firms, self._calendar)
        self._keys: dict[str, str] = {}

    def at(self, now: pd.Timestamp) -> None:
        self._keys.clear()
        if self._calendar:
            self._calendar.at(now)

    def label(self, symbol: str) -> str:
        return self._firms.label(self._firm(symbol))

    def scale(self, symbol: str) -> Decimal:
        return self._firms.scale(self._firm(symbol))

    def outward(self, value: object) -> Any:
        """A real result, as the agent may see it."""
        return self._out(value, Field.OTHER, None)

    def frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self._masks is None:
            return frame.copy()
        return masked_frame(
            frame, self._out, self._out_key, self._calendar, self._firms.is_rescaled
        )

    def inward(self, arguments: Mapping[str, Any]) -> Json:
        """The arguments of one of our own tools, as real values."""
        label = arguments.get("symbol")
        symbol = None if label is None else self._symbol(label)
        return {key: self._in(key, value, symbol) for key, value in arguments.items()}

    def scrub(self, value: object) -> Any:
        """Whatever the agent or its model wrote, with real names and dates redacted."""
        return self._scrub(value, Field.OTHER)

    def _firm(self, name: str) -> str:
        if name in self._universe or self._names is None:
            return name
        return self._names.symbol_of(name) or name

    def _out(self, value: Any, field: Field, symbol: str | None) -> Any:
        value = _simple(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float):
            return self._out_number(value, field, symbol) if self._masks else value
        if isinstance(value, datetime):
            return self._calendar.spell(value) if self._calendar else _iso(value)
        if isinstance(value, str):
            return self._out_text(value, field, symbol) if self._masks else value
        if isinstance(value, Mapping):
            return self._out_mapping(value, symbol)
        items = [self._out(item, field, symbol) for item in value]
        # In the real symbols' order, the ids would show which comes first in the alphabet.
        return sorted(items, key=str) if field is Field.SYMBOL and self._names else items

    def _out_mapping(self, row: Mapping[Any, Any], symbol: str | None) -> Json:
        symbol = named if isinstance(named := row.get("symbol"), str) else symbol
        shown: Json = {}
        for key, item in row.items():
            about = key if key in self._universe else symbol
            _put(shown, self._out_key(key), self._out(item, field_of(key), about))
        if self._names and isinstance(shown.get("positions"), list):
            shown["positions"].sort(key=lambda position: str(position.get("symbol")))
        if self._names and row.keys() <= self._universe:
            return dict(sorted(shown.items()))
        return shown

    def _out_key(self, key: object) -> str:
        if not isinstance(key, str):
            return str(self._out(key, Field.DATE, None))
        if key not in self._keys:
            field = Field.SYMBOL if key in self._universe and not key.islower() else Field.DATE
            self._keys[key] = self._out(key, field, None)
        return self._keys[key]

    def _out_number(self, number: float, field: Field, symbol: str | None) -> Any:
        if field in _SCALED:
            if self._firms.is_rescaled and (symbol := symbol or self._only):
                return self._firms.shown(number, field, self._firm(symbol))
        elif field is Field.SYMBOL and self._names:
            return self.label(f"{number:06.0f}")
        elif self._calendar and (digits := as_written(number, field)):
            label = self._prose.world(digits, field)
            return int(label) if label.isdecimal() else label
        elif self._calendar and field is Field.DATE and 1e8 < number < 4e18:
            return self._calendar.spell(_from_epoch(number))
        elif self._calendar and field is Field.SEASON:
            return DATE
        return number

    def _out_text(self, text: str, field: Field, symbol: str | None) -> Any:
        if field is Field.OWN_ID:
            return text
        if field is Field.SYMBOL and self._names and text and not _is_error_code(text, self._names):
            return self.label(text)
        if field in _SCALED and self._firms.is_rescaled and NUMERAL.fullmatch(text):
            return self._out(float(text), field, symbol)
        return self._prose.world(text, field, symbol)

    def _in(self, key: str, value: Any, symbol: str | None) -> Any:
        if value is None:
            return None
        if key == "symbol":
            return symbol
        if key in ("symbols", "add", "remove"):
            return [self._symbol(label) for label in value]
        if key in ("start", "end"):
            return self._time(key, value)
        if key == "text" and self._masks:
            return self._prose.memo(value)
        field = field_of(key)
        if field not in _SCALED and key != "notional":
            return value
        try:
            number = to_number(value, key)
        except UsageError as error:
            raise ToolError("invalid_arguments", str(error)) from None
        if abs(number.adjusted()) > _LARGEST_EXPONENT:
            raise ToolError("invalid_arguments", f"{key} is out of range.")
        return self._firms.real(number, field, symbol) if symbol and field in _SCALED else number

    def _symbol(self, label: object) -> str:
        symbol = self._firms.symbol(label) if isinstance(label, str) else None
        if symbol is None or symbol not in self._universe:
            raise unknown_symbol(None if self._names else label)
        return symbol

    def _time(self, key: str, value: object) -> pd.Timestamp:
        try:
            return self._calendar.read(str(value)) if self._calendar else to_timestamp(value, key)
        except (ValueError, OverflowError) as error:
            message = str(error)
            if self._calendar:
                today = self.outward(self._calendar.today)
                message = f"{key} must be a date or a time as the tools spell them, like {today}."
            raise ToolError("invalid_arguments", message) from None

    def _scrub(self, value: Any, field: Field) -> Any:
        value = _simple(value)
        value = _iso(value) if isinstance(value, datetime) else value
        if isinstance(value, str):
            return self._scrub_text(value, field)
        if isinstance(value, Mapping):
            clean: Json = {}
            for key, item in value.items():
                _put(clean, self._scrub(str(key), Field.OTHER), self._scrub(item, field_of(key)))
            return clean
        if isinstance(value, Iterable):
            return [self._scrub(item, field) for item in value]
        if field is Field.SYMBOL and self._names and self._names.symbol_of(str(value).zfill(6)):
            return NAME
        return DATE if self._calendar and as_written(value, field) else value

    def _scrub_text(self, text: str, field: Field) -> str:
        if self._masks is None:
            return text
        if (inner := embedded_json(text)) is not None:
            clean = self._scrub(inner, field)
            return text if clean == inner else json.dumps(clean, ensure_ascii=False)
        clean = self._prose.redacted(text, field)
        if field is Field.OWN_ID and clean != text:  # two orders must not come to share an id
            return f"id{draw(self._masks, 'order', text) % 16**24:024x}"
        return clean


def unknown_symbol(label: object = None) -> ToolError:
    """Under masks it quotes nothing, so a real ticker gets the same answer as nonsense."""
    which = "that symbol" if label is None else repr(label)
    return ToolError("unknown_symbol", f"There is no market in {which}.")


def _is_error_code(text: str, names: Names) -> bool:
    """`code` is the key of an error's kind as well as of a stock's."""
    return text.islower() and text.replace("_", "").isalpha() and not names.symbol_of(text)


def _simple(value: Any) -> Any:
    """None, a bool, a finite number, text, a datetime, or a collection of anything."""
    kind = type(value)
    if kind is float:
        return value if math.isfinite(value) else None
    if value is None or kind in (str, int, bool, dict, list, pd.Timestamp):
        return value
    if value is pd.NaT or value is pd.NA:
        return None
    if isinstance(value, Enum):
        return _simple(value.value)
    if isinstance(value, Decimal):
        is_whole = value.is_finite() and value.adjusted() < 18 and value == int(value)
        return int(value) if is_whole else _simple(float(value))
    if isinstance(value, np.datetime64):
        return _simple(pd.Timestamp(value))
    if isinstance(value, np.generic) and not isinstance(value, np.timedelta64):
        return _simple(float(str(value)) if isinstance(value, np.floating) else value.item())
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time.min)
    if isinstance(value, pd.DataFrame):
        return value.to_dict("records")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value if isinstance(value, Iterable | int | float) else str(value)


def _iso(stamp: datetime) -> str:
    is_date = stamp.tzinfo is None and stamp.time() == time.min
    return stamp.date().isoformat() if is_date else stamp.isoformat()


def _from_epoch(number: float) -> datetime:
    """Seconds since 1970, or thousandths, millionths or billionths of them."""
    while number > 1e11:
        number /= 1000
    return datetime.fromtimestamp(number, UTC)


def _put(row: Json, key: str, value: object) -> None:
    """Keys that mask alike keep their own values."""
    while key in row:
        key += "'"
    row[key] = value
