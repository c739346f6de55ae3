"""Limits on what an account may hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import ROUND_DOWN, ROUND_UP, Context, Decimal

from backtester.errors import OrderError, UsageError, UsageTypeError
from backtester.money import Number, not_negative, positive, spell, to_count, to_number


@dataclass(frozen=True, init=False)
class Shorting:
    """Allows short sales.

    `borrow_bps` is the yearly fee on the value sold short. `gross_limit` caps longs plus shorts
    as a multiple of equity.
    """

    borrow_bps: Decimal
    gross_limit: Decimal

    def __init__(self, borrow_bps: Number, gross_limit: Number) -> None:
        self.__dict__.update(
            borrow_bps=not_negative(to_number(borrow_bps, "borrow_bps"), "borrow_bps"),
            gross_limit=positive(to_number(gross_limit, "gross_limit"), "gross_limit"),
        )


@dataclass(frozen=True, init=False)
class RiskLimits:
    """Values are money; weights, exposure and losses are fractions of equity. See docs/risk.md.

    `kill_switch` starts with the switch on. `liquidate` closes every position once it trips.
    """

    max_position_value: Decimal | None
    max_position_weight: Decimal | None
    max_order_value: Decimal | None
    max_gross_exposure: Decimal | None
    max_orders_per_day: int | None
    max_daily_loss: Decimal | None
    max_drawdown: Decimal | None
    allowed_symbols: tuple[str, ...] | None
    kill_switch: bool
    liquidate: bool

    def __init__(
        self,
        *,
        max_position_value: Number | None = None,
        max_position_weight: Number | None = None,
        max_order_value: Number | None = None,
        max_gross_exposure: Number | None = None,
        max_orders_per_day: int | None = None,
        max_daily_loss: Number | None = None,
        max_drawdown: Number | None = None,
        allowed_symbols: Iterable[str] | None = None,
        kill_switch: bool = False,
        liquidate: bool = False,
    ) -> None:
        if max_orders_per_day is not None:
            max_orders_per_day = to_count(max_orders_per_day, "max_orders_per_day")
        if not isinstance(kill_switch, bool) or not isinstance(liquidate, bool):
            raise UsageTypeError("kill_switch and liquidate are True or False.")
        if not isinstance(allowed_symbols, Iterable | None):
            raise UsageTypeError(f"allowed_symbols is a list of symbols, not {allowed_symbols!r}.")
        symbols = [allowed_symbols] if isinstance(allowed_symbols, str) else allowed_symbols
        self.__dict__.update(
            max_position_value=_amount(max_position_value, "max_position_value"),
            max_position_weight=_amount(max_position_weight, "max_position_weight"),
            max_order_value=_amount(max_order_value, "max_order_value"),
            max_gross_exposure=_amount(max_gross_exposure, "max_gross_exposure"),
            max_orders_per_day=max_orders_per_day,
            max_daily_loss=_loss(max_daily_loss, "max_daily_loss"),
            max_drawdown=_loss(max_drawdown, "max_drawdown"),
            allowed_symbols=None if symbols is None else tuple(sorted(set(map(str, symbols)))),
            kill_switch=kill_switch,
            liquidate=liquidate,
        )


def _amount(value: Number | None, name: str) -> Decimal | None:
    return None if value is None else positive(to_number(value, name), name)


def _loss(value: Number | None, name: str) -> Decimal | None:
    if (fraction := _amount(value, name)) is not None and fraction >= 1:
        raise UsageError(f"{name} is a fraction of equity (0.05 for 5%), not {value}.")
    return fraction


def spell_rounded(number: Decimal, rounding: str = ROUND_DOWN) -> str:
    """To six digits or the cent. Round a breach away from its limit, or the two may look equal."""
    return spell(Context(max(6, number.adjusted() + 3), rounding).plus(number))


class RiskLimitError(OrderError):
    """An order that a limit denies. `value` and `limit` are set where the rule has numbers."""

    def __init__(
        self, rule: str, reason: str, value: Decimal | None = None, limit: Decimal | None = None
    ) -> None:
        super().__init__(f"Denied by {rule}: {reason}.")
        self.rule, self.value, self.limit = rule, value, limit

    @classmethod
    def past(cls, rule: str, value: Decimal, limit: Decimal, symbol: str = "") -> "RiskLimitError":
        total = spell_rounded(value, ROUND_UP)
        reason = (
            f"this order and those pending come to {total}{symbol and f' in {symbol}'}, "
            f"but at most {spell_rounded(limit)} is allowed. Order less, or raise the limit"
        )
        return cls(rule, reason, value, limit)
