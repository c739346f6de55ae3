"""The account's exact cash and positions, and their history."""

from collections.abc import Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import pandas as pd

from backtester.accounting.equity import Accrual, EquityCurve, EquityHistory
from backtester.accounting.ledger import Adjustment, Ledger, Trade
from backtester.core.errors import OrderError
from backtester.core.money import EXACT, ZERO, add, fma, format_decimal, multiply, subtract, total
from backtester.core.times import format_time
from backtester.data import MarketData
from backtester.events import BUY, FillTerms

_NO_FLOOR = Decimal("-Infinity")


def _in_cents(amount: Decimal, rounding: str) -> str:
    return format_decimal(amount.quantize(Decimal("0.01"), rounding, EXACT))


class InsufficientCashError(OrderError):
    """An order that costs more than the account can spend."""

    MESSAGE = (
        "needs {} with costs, but only {} is available. Order less, or use a TargetEvent whose "
        "weights sum to 1 or less: it is sized at the open. To borrow, pass margin=."
    )

    def __init__(self, order: str, when: pd.Timestamp, needed: Decimal, available: Decimal) -> None:
        amounts = _in_cents(needed, ROUND_CEILING), _in_cents(available, ROUND_FLOOR)
        super().__init__(f"On {format_time(when)}, '{order}' {self.MESSAGE.format(*amounts)}")
        self.order, self.when, self.needed, self.available = order, when, needed, available


class InsufficientMarginError(InsufficientCashError):
    """An order after which the positions would need more margin than the account has equity."""

    MESSAGE = "brings the margin needed to {}, but equity is only {}. Order less."


class InsufficientPositionError(OrderError):
    """A sale of more than is held, while shorting is off."""

    def __init__(self, symbol: str, when: pd.Timestamp, asked: Decimal, held: Decimal) -> None:
        super().__init__(
            f"On {format_time(when)}, cannot sell {format_decimal(asked)} {symbol}: the account "
            f"holds {format_decimal(held)}. To sell short, pass shorting=Shorting(borrow_bps, "
            "gross_limit)."
        )
        self.symbol, self.when, self.asked, self.held = symbol, when, asked, held


class Portfolio:
    """A run's cash, positions and history, in exact Decimals.

    Get it from `engine.portfolio` or `result.portfolio`. It records the fills that it is given, and
    leaves it to the engine to decide whether they are allowed.

    Example:
        >>> from backtester import BuyAndHold, Engine, FixedBpsSlippage, FlatCommission
        >>> import pandas as pd
        >>> days = pd.date_range("2024-01-01", periods=2)
        >>> bars = pd.DataFrame({"open": 100, "high": 110, "low": 100, "close": 110}, days)
        >>> costs = {"fees": FlatCommission(1), "slippage": FixedBpsSlippage(0)}
        >>> portfolio = Engine(bars, BuyAndHold(), initial_cash=1_000, **costs).run().portfolio
        >>> portfolio.positions["ASSET"] == 9, portfolio.cash == 99, portfolio.equity == 1_089
        (True, True, True)
    """

    def __init__(
        self,
        cash: Decimal,
        data: MarketData,
        first: int,
        multipliers: Mapping[str, Decimal] | None = None,
    ) -> None:
        self.balance = cash  # the cash, had contracts been paid for in full as shares are
        self.multipliers = multipliers or {}  # of the symbols that are contracts
        # Each contract position's value when last settled, plus the cost of its trades since.
        self._settled: dict[str, Decimal] = {}
        self._positions: dict[str, Decimal] = {}
        self._marked: Mapping[str, Decimal] | None = None
        self.ledger = Ledger(self.multipliers, data.zone)
        self.borrow_paid = self.interest = ZERO
        self.closes = EquityHistory(data, first, self.multipliers)
        self.shorts: dict[str, Decimal] = {}  # of shares
        self._has_changed = True  # since the last close
        self.can_be_ruined = False  # whether a move in prices could take equity to zero
        # The first tick that needs a check for losses and margin. A change of position resets it.
        self.clear_until = 0

    @property
    def cash(self) -> Decimal:
        """The cash, including the proceeds of short sales. It is negative if money is borrowed."""
        return add(self.balance, total(self._settled.values())) if self._settled else self.balance

    @property
    def equity(self) -> Decimal:
        """Cash plus the holdings at the last close."""
        return self.closes.latest(self.balance)

    @property
    def positions(self) -> dict[str, Decimal]:
        """Quantity by symbol: negative when short, absent when flat."""
        return dict(self._positions)

    @property
    def trade_log(self) -> list[Trade]:
        """Each trade so far, oldest first, as `(fill, cash_after, position_after)`."""
        return [entry for entry in self.entries if isinstance(entry, Trade)]

    @property
    def adjustments(self) -> list[Adjustment]:
        """Each corporate action, funding payment and roll gap of a holding, oldest first."""
        return self.ledger.adjustments

    @property
    def equity_curve(self) -> EquityCurve:
        """One point for each close so far.

        A point has `timestamp`, `cash`, `holdings_value`, `equity` and `positions`.
        """
        return EquityCurve(self.closes)

    # The rest serves the engine, and is not public.

    @property
    def entries(self) -> Sequence[Trade | Adjustment]:
        return self.ledger.entries

    @property
    def held(self) -> Mapping[str, Decimal]:
        """The positions, without a copy for each call. It is the same object until they change."""
        if self._marked is None:
            self._marked = self._positions.copy()
        return self._marked

    def position(self, symbol: str) -> Decimal:
        return self._positions.get(symbol, ZERO)

    def apply_fill(self, fill: FillTerms) -> None:
        _, symbol, side, quantity, price, commission, _, _ = fill
        if symbol not in self.multipliers:
            self.apply_if_covered(fill, _NO_FLOOR)
            return
        value = multiply(multiply(side.signed(quantity), self.multipliers[symbol]), price)
        self.balance = subtract(self.balance, add(value, commission))
        self._settled[symbol] = add(self._settled.get(symbol, ZERO), value)
        self._set_position(symbol, add(self.position(symbol), side.signed(quantity)))
        self.ledger.add_trade(fill, self.cash, self.position(symbol))

    def apply_if_covered(self, fill: FillTerms, floor: Decimal = ZERO) -> bool:
        """Apply a fill in shares, unless that leaves cash or the position below `floor`."""
        _, symbol, side, quantity, price, commission, _, _ = fill
        change = quantity if side is BUY else quantity.copy_negate()
        position = add(self._positions.get(symbol, ZERO), change)
        cash = subtract(self.balance, fma(change, price, commission))
        if cash < floor or position < floor:
            return False
        self.balance = cash
        self._set_position(symbol, position)
        self.ledger.add_trade(fill, self.cash if self._settled else cash, position)
        return True

    def adjust(self, adjustment: Adjustment) -> None:
        self.balance = add(self.balance, adjustment.cash)
        if adjustment.position_after is self._positions.get(adjustment.symbol):
            self._has_changed, self.clear_until = True, 0  # `held` stays the same object
        else:
            self._set_position(adjustment.symbol, adjustment.position_after)
        self.ledger.add_adjustment(adjustment)

    def pay_borrow(self, fee: Decimal) -> None:
        self.balance, self._has_changed = subtract(self.balance, fee), True
        self.borrow_paid = add(self.borrow_paid, fee)

    def accrue_and_mark(
        self, accrual: Accrual, bars: int, interest: Decimal, fees: Decimal
    ) -> None:
        """Book the interest and fees of a block of bars, and mark each close. Only for shares."""
        self.closes.accrue(self.balance, accrual, bars)
        self.balance, self._has_changed = add(self.balance, subtract(interest, fees)), True
        self.interest = add(self.interest, interest)
        self.borrow_paid = add(self.borrow_paid, fees)

    def earn_interest(self, amount: Decimal) -> None:
        if amount:
            self.balance, self._has_changed = add(self.balance, amount), True
            self.interest = add(self.interest, amount)

    def mark(self, closes: int = 1) -> None:
        """Add the present cash and positions to the equity curve, for this many closes."""
        if self._has_changed:
            if self._marked is None:  # `held`, without its slow call
                self._marked = self._positions.copy()
            self.closes.change(self.balance, self._marked)
            self._has_changed = False
            # Prices are above zero, so equity is too, unless something is owed.
            self.can_be_ruined = self.balance <= ZERO or bool(self.shorts or self._settled)
        self.closes.count += closes
        if self._settled:
            self._settled = self.closes.contracts(self.closes.count - 1)

    def _set_position(self, symbol: str, position: Decimal) -> None:
        if position:
            self._positions[symbol] = position
        else:
            self._positions.pop(symbol, None)
        if symbol in self.multipliers:
            if not position:
                self._settled.pop(symbol, None)
        elif position < ZERO:
            self.shorts[symbol] = position
        elif self.shorts:
            self.shorts.pop(symbol, None)
        self._marked, self._has_changed, self.clear_until = None, True, 0
