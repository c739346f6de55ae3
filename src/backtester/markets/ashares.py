"""The rules of China's A-shares. docs/reference/market-rules.md gives each dated fact's source."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from typing import ClassVar, NamedTuple, TypeAlias

from backtester.core.errors import UsageError, UsageTypeError
from backtester.core.money import BASIS_POINT, ZERO, exact
from backtester.core.times import TimeLike, to_timestamp
from backtester.events import Side
from backtester.markets.rules import TradingDay

FEN = Decimal("0.01")
CHINEXT_REFORM = date(2020, 8, 24)
MAIN_BOARD_REFORM = date(2023, 4, 10)
MAIN_BOARD_WARNINGS_WIDENED = date(2026, 7, 6)
UNLIMITED_DAYS = 5  # a new listing has no price limits for this many trading days
# From each date, newest first: basis points on a buy, and on a sale.
STAMP_DUTY = (
    (date(2023, 8, 28), 0, 5),
    (date(2008, 9, 19), 0, 10),
    (date(2008, 4, 24), 10, 10),
    (date(2007, 5, 30), 30, 30),
    (date(2005, 1, 24), 10, 10),
)


class _Board(NamedTuple):
    codes: str | tuple[str, ...]  # the first digits of its symbols
    exchange: tuple[str, ...]  # the prefixes and suffixes that vendors use
    lot: tuple[int, int]
    unlimited_from: date  # listings from then on have UNLIMITED_DAYS


_SHANGHAI, _SHENZHEN = ("SH", "SS", "SSE", "SHSE", "XSHG"), ("SZ", "SZSE", "XSHE")
BOARDS = {
    "SHM": _Board("60", _SHANGHAI, (100, 100), MAIN_BOARD_REFORM),
    "SZM": _Board("00", _SHENZHEN, (100, 100), MAIN_BOARD_REFORM),
    "STAR": _Board(("688", "689"), _SHANGHAI, (200, 1), date.min),
    "CHINEXT": _Board("30", _SHENZHEN, (100, 100), CHINEXT_REFORM),
    "BJ": _Board(("4", "8", "92"), ("BJ", "BSE", "BJSE"), (100, 1), date.max),
}
_SYMBOL = re.compile(r"(?:([A-Z]+)[.:_]?)?([0-9]{6})(?:[._]?([A-Z]+))?")

RiskWarning: TypeAlias = str | Sequence[TimeLike | None]


def board_of(symbol: str) -> str | None:
    """Return SHM, SZM, STAR, CHINEXT, BJ or None. The exchange counts: 000001.SH is an index."""
    if found := _SYMBOL.fullmatch(symbol.upper()):
        prefix, code, suffix = found.groups()
        for tag, board in BOARDS.items():
            if code.startswith(board.codes) and {prefix, suffix} <= {None, *board.exchange}:
                return tag
    return None


@dataclass(frozen=True, init=False)
class AShares:
    """The rules of China's A-shares: price limits, T+1, lots, stamp duty and no shorting.

    Pass it as `rules=`. Its arguments are the facts that bars do not show.

    Args:
        risk_warnings: The ST stocks, each a symbol or (symbol, first day, last day or None).
        new_listings: The symbols whose first bar is their first day on the exchange.
        boards: The board of each symbol that is not an A-share code: "SHM", "SZM", "STAR",
            "CHINEXT", "BJ", or None for an index.

    Raises:
        UsageError: If a board is unknown, or a risk warning ends before it starts.

    Example:
        >>> from backtester import AShares
        >>> rules = AShares(risk_warnings=["600001"])
        >>> rules.lot("600519.SH"), rules.lot("688001")
        ((100, 100), (200, 1))
    """

    risk_warnings: tuple[tuple[str, str | None, str | None], ...]
    new_listings: tuple[str, ...]
    boards: Mapping[str, str | None]

    allows_shorting: ClassVar[bool] = False
    allows_same_day_sale: ClassVar[bool] = False

    def __init__(
        self,
        *,
        risk_warnings: Iterable[RiskWarning] = (),
        new_listings: Iterable[str] = (),
        boards: Mapping[str, str | None] | None = None,
    ) -> None:
        if not isinstance(boards, Mapping | None):
            raise UsageTypeError(f'boards must be such as {{"AAA": "SHM"}}, not {boards!r}.')
        for board in (boards or {}).values():
            if board not in (None, *BOARDS):
                raise UsageError(f"A board is {', '.join(BOARDS)} or None, not {board!r}.")
        periods = set(map(_period, _listed(risk_warnings, "risk_warnings")))
        self.__dict__.update(
            risk_warnings=tuple(sorted(periods, key=str)),
            new_listings=tuple(sorted(set(map(_symbol, _listed(new_listings, "new_listings"))))),
            boards={_symbol(symbol): board for symbol, board in (boards or {}).items()},
        )

    def lot(self, symbol: str) -> tuple[int, int]:
        """Return the fewest shares in an order, and the step above that."""
        board = self._board(symbol)
        return BOARDS[board].lot if board else (1, 1)

    @exact
    def price_limits(self, day: TradingDay) -> tuple[Decimal, Decimal] | None:
        """Return the day's lowest and highest price, or None for an index or a new listing."""
        board = self._board(day.symbol)
        if board is None or self._is_new(day, board):
            return None
        close = day.previous_close.quantize(FEN, ROUND_HALF_UP)
        move = close * _percent(board, day.today, self._is_warned(day)) * FEN
        # Beijing rounds inward, so that no price is past the percentage.
        lower, upper = (ROUND_CEILING, ROUND_FLOOR) if board == "BJ" else (ROUND_HALF_UP,) * 2
        down, up = (close - move).quantize(FEN, lower), (close + move).quantize(FEN, upper)
        return min(down, close - FEN), max(up, close + FEN)  # a penny stock may still move a tick

    @exact
    def tax(self, symbol: str, day: date, side: Side, value: Decimal) -> Decimal:
        """Return the stamp duty on a fill worth `value`, at the rate of its day."""
        if self._board(symbol) is None:
            return ZERO
        for since, on_buy, on_sale in STAMP_DUTY:
            if day >= since:
                return value * (on_buy if side is Side.BUY else on_sale) * BASIS_POINT
        raise UsageError(f"AShares knows no stamp duty before {since}. Pass a later start=.")

    def _board(self, symbol: str) -> str | None:
        if symbol in self.boards:
            return self.boards[symbol]
        if board := board_of(symbol):
            return board
        raise UsageError(
            f"{symbol!r} is not an A-share code such as 600000 or 000001.SZ. Name it by its code, "
            f'or state its board: AShares(boards={{"{symbol}": "SHM"}}), or None for an index.'
        )

    def _is_new(self, day: TradingDay, board: str) -> bool:
        young = day.days_before < UNLIMITED_DAYS and day.first_day >= BOARDS[board].unlimited_from
        return young and any(_same(symbol, day.symbol) for symbol in self.new_listings)

    def _is_warned(self, day: TradingDay) -> bool:
        today = day.today.isoformat()
        return any(
            (first or today) <= today <= (last or today) and _same(symbol, day.symbol)
            for symbol, first, last in self.risk_warnings
        )


def _percent(board: str, day: date, warned: bool) -> int:
    if board == "BJ":
        return 30
    if board == "STAR" or (board == "CHINEXT" and day >= CHINEXT_REFORM):
        return 20
    return 5 if warned and day < MAIN_BOARD_WARNINGS_WIDENED else 10


def _same(stated: str, symbol: str) -> bool:
    """Whether two symbols name one stock, even if they follow different vendors' styles."""
    if stated == symbol:
        return True
    codes = {re.sub(r"\D", "", each) for each in (stated, symbol)}
    return len(codes) == 1 and bool(board_of(stated) and board_of(symbol))


def _listed(values: object, name: str) -> Iterable[object]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise UsageTypeError(f'{name} must be a list such as ["600000"], not {values!r}.')
    return values


def _symbol(value: object) -> str:
    if not isinstance(value, str):
        raise UsageTypeError(f'A symbol is text such as "000001", not {value!r}.')
    return value


def _iso_day(day: object) -> str | None:
    return None if day is None else to_timestamp(day, "A risk warning's day").date().isoformat()


def _period(warning: object) -> tuple[str, str | None, str | None]:
    match warning:
        case str():
            return warning, None, None
        case (symbol, first, last):
            first, last = _iso_day(first), _iso_day(last)
            if first and last and last < first:
                raise UsageError(f"The risk warning of {symbol} ends before it starts, on {last}.")
            return _symbol(symbol), first, last
    raise UsageTypeError(
        f"A risk warning is a symbol or (symbol, first day, last day or None), not {warning!r}."
    )
