"""The one moment at which user code sees the whole table."""

from backtester.data import MarketData
from backtester.data.sheet import FIELDS
from backtester.errors import UsageError
from backtester.settings import Settings
from backtester.strategies.signal import Signal
from backtester.strategy import Strategy


class HeaderError(UsageError):
    """The code was written for the source's own headers, but got the standard ones."""


def sees_whole_table(strategy: Strategy) -> bool:
    return isinstance(strategy, Signal) or callable(getattr(strategy, "prepare", None))


def prepare(strategy: Strategy, data: MarketData, settings: Settings) -> Settings:
    """Let the strategy precompute, and return the settings to run with."""
    try:
        if isinstance(strategy, Signal):
            settings = strategy.begin(data, settings)
        elif sees_whole_table(strategy):
            strategy.prepare(data.to_frame())  # type: ignore[attr-defined]
    except (KeyError, AttributeError, TypeError) as error:
        if advice := _header_advice(str(error), data):
            raise HeaderError(advice) from error
        raise
    return settings


def _header_advice(message: str, data: MarketData) -> str | None:
    if not data.hidden_headers:
        return None
    given = list(data.sheet.frame.columns)
    gets = f"It gets the columns {', '.join(given)} on a RangeIndex."
    option = "keep_headers=True (--keep-headers) gives it the source's own headers and a time index"
    for name in [*data.hidden_headers, *(name.title() for name in (*FIELDS, "date"))]:
        if name not in given and (f"'{name}'" in message or message.endswith(f": {name}'")):
            remedy = option if name in data.hidden_headers else f"Use those names; {option}"
            return f"The strategy asks for the column {name!r}. {gets} {remedy}."
    if "RangeIndex" in message:
        return f"The strategy expects a time index. {gets} {option}."
    return None
