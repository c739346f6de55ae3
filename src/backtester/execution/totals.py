"""Running totals, which pass an order that is plainly allowed without a look at all the others.

They never refuse. An order that they do not pass goes to the full checks, in `risk/rules.py` and
`accounting/buying_power.py`, which decide and give the reason.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal

from backtester.accounting.buying_power import exposure
from backtester.accounting.screen import SAFETY
from backtester.core.money import ONE, ZERO, add, exact, multiply, subtract
from backtester.events import BUY, FillTerms, Side
from backtester.execution.run_state import RunState
from backtester.orders import ShareOrder
from backtester.risk.rules import Intent, is_within

_NOTHING = ZERO, ZERO, ZERO, ZERO


def cash_is_the_limit(run: RunState) -> bool:
    """Whether every purchase that the cash can pay for is within the limits on size.

    An account that borrows nothing holds no more than its equity, so it cannot pass a gross limit
    of 1 or more. Its holdings then need no valuing.
    """
    terms, limits = run.venue.terms, run.risk.limits
    by_symbol = limits.max_position_value, limits.max_position_weight, limits.max_order_value
    borrows = terms.shorting is not None or not terms.is_cash
    is_narrow = any(by_symbol) or limits.allowed_symbols is not None
    return not (borrows or is_narrow) and (limits.max_gross_exposure or ONE) >= ONE


@exact
def weights_are_within(run: RunState, weights: Mapping[str, Decimal]) -> bool:
    """Whether a target, with no other order open, is certainly within the limits on size.

    It is sized to no more than its weights, and no more than a cash account can carry.
    """
    terms, limits = run.venue.terms, run.risk.limits
    if not terms.is_cash or limits.max_order_value is not None:
        return False
    # Only a limit in money depends on the equity.
    equity = ONE if limits.max_position_value is None else run.holdings(run.venue.close).equity
    most = terms.shorting.gross_limit if terms.shorting else ONE
    gross = min(sum(map(abs, weights.values()), ZERO), most) * equity
    return all(
        is_within(limits, symbol, ZERO, abs(weight) * equity, gross, equity)
        for symbol, weight in weights.items()
        if weight
    )


class PendingCash:
    """The least that one close's market orders would leave of the cash, in floats.

    It is enough to pass them where `cash_is_the_limit`.
    """

    def __init__(self, run: RunState) -> None:
        self._portfolio, self._open, self._clock = run.portfolio, run.orders.open, run.venue.clock
        self._closes = self._clock.data.marks
        self._left, self._sold, self._next = 0.0, set[str](), (0, 0, 0)

    def passes(self, order: ShareOrder) -> bool:
        """Count the newest order, and say whether the cash pays for it and all the others open."""
        tick, working, symbol = self._clock.tick, len(self._open), order.symbol
        if working == 1:
            self._left = float(self._portfolio.balance) * (1 - SAFETY)
            self._sold.clear()
        elif self._next != (tick, order.id, working):  # the order book has changed in another way
            return False
        value = float(order.remaining) * self._closes[symbol][tick]
        if order.side is BUY:
            self._left -= value
            if not self._left > 0:
                return False
        elif symbol not in self._sold and order.remaining <= self._portfolio.position(symbol):
            self._sold.add(symbol)
            self._left += value * (1 - SAFETY)
        self._next = tick, order.id + 1, working + 1
        return True


class PendingTotals:
    """The most that the holdings and the open orders could come to, at one close."""

    def __init__(self, run: RunState, pending: Iterable[Intent]) -> None:
        self._limits, self._held = run.risk.limits, run.portfolio.held
        self._price = run.venue.terms.exposures(run.venue.close)
        self._equity = run.holdings(run.venue.close).equity
        self._gross = add(*exposure(self._held, self._price))
        # By symbol ordered: the lowest and highest position, the highest price, the value that
        # those come to, and the quantities ordered to buy and to sell.
        self._symbols: dict[str, tuple[Decimal, ...]] = {}
        for intent in pending:
            self.passes(intent.symbol, intent.quantity, intent.price, intent.resting)

    def passes(
        self, symbol: str, quantity: Decimal, price: Decimal = ZERO, resting: bool = False
    ) -> bool:
        """Count an order, and say whether it is certainly within the limits on size.

        `quantity` is negative for a sale, and `price` is that of a limit or stop order.
        """
        held = self._held.get(symbol, ZERO)
        if known := self._symbols.get(symbol):
            low, high, dearest, before, bought, sold = known
        else:
            low, high, dearest, bought, sold = held, held, self._price(symbol), ZERO, ZERO
            before = multiply(held.copy_abs(), dearest) if held else ZERO
        if buys := quantity > ZERO:
            bought = ordered = add(bought, quantity)
            low, high = low if resting else add(low, quantity), add(high, quantity)
        else:
            sold = ordered = subtract(sold, quantity)
            low, high = add(low, quantity), high if resting else add(high, quantity)
        price = price if price > dearest else dearest
        value = multiply(high if low >= ZERO else max(high, low.copy_negate()), price)
        self._symbols[symbol] = low, high, price, value, bought, sold
        self._gross = gross = add(self._gross, subtract(value, before))
        if ordered <= (held.copy_negate() if buys else held):
            return True  # together with those on its side, it only shrinks the position
        return is_within(self._limits, symbol, multiply(ordered, price), value, gross, self._equity)


class FillTotals:
    """What the holdings come to at the prices of one bar, as its orders fill one by one."""

    def __init__(self, run: RunState, price: Callable[[str], Decimal]) -> None:
        self._risk, self._portfolio, self._terms = run.risk, run.portfolio, run.venue.terms
        self._price, self._is_cash = price, self._terms.is_cash
        self.restart()

    def restart(self) -> None:
        """Have the holdings valued again, since they or their prices have changed."""
        # The worth, exposure, value sold short and initial margin: by symbol, and in all.
        self._symbols: dict[str, tuple[Decimal, Decimal, Decimal, Decimal]] = {}
        self._worth = self._gross = self._short = self._margin = ZERO
        self.is_counting = False

    @exact
    def passes(
        self,
        fills: Sequence[FillTerms],
        prices: Mapping[str, Decimal],
        traded: Mapping[tuple[str, Side], Decimal],
    ) -> bool:
        """Count one order's fills, and say whether the limits and the account allow them.

        `prices` are the market's, and `traded` has the value of the bar's earlier fills. After a
        False, these totals no longer describe the account.
        """
        portfolio, terms = self._portfolio, self._terms
        if not self.is_counting:
            self.is_counting = True
            for symbol, size in portfolio.held.items():
                self._hold(symbol, size, self._price(symbol))
        cash = cash_at_market = portfolio.balance
        increases, slippage, buys = [], ZERO, False
        for _, symbol, side, quantity, paid, fee, lost, _ in fills:
            price, units = prices[symbol], quantity if side is BUY else -quantity
            after = portfolio.position(symbol) + units
            if after < ZERO and not terms.can_short(symbol):
                return False
            value = self._hold(symbol, after, price)
            if after * units > ZERO:
                earlier = traded.get((symbol, side), ZERO) if traded else ZERO
                ordered = quantity * terms.exposure(symbol, price) + earlier
                increases.append((symbol, ordered + lost, value + lost))
                slippage += lost
            units = units if self._is_cash else units * terms.multiplier(symbol)
            cash, cash_at_market = cash - units * paid - fee, cash_at_market - units * price
            buys |= side is BUY
        if self._is_cash and cash < (self._short if buys else ZERO):
            return False
        if not increases:
            return True
        if self._risk.tripped:
            return False
        account = self._gross + slippage, cash_at_market + self._worth  # equity before the costs
        if not all(is_within(self._risk.limits, *each, *account) for each in increases):
            return False
        if not self._is_cash:
            return self._margin <= cash + self._worth
        shorting = terms.shorting
        return shorting is None or self._gross <= shorting.gross_limit * (cash + self._worth)

    def _hold(self, symbol: str, size: Decimal, price: Decimal) -> Decimal:
        """Count this position in place of the symbol's earlier one, and return its exposure."""
        worth, gross, short, margin = self._symbols.get(symbol, _NOTHING)
        if self._is_cash:
            value = size * price
            now = value, abs(value), -value if size < ZERO else ZERO, ZERO
            self._short += now[2] - short
        else:
            terms = self._terms
            value = size * terms.multiplier(symbol) * price
            exposed = abs(size) * terms.exposure(symbol, price)
            now = value, exposed, ZERO, terms.initial_margin({symbol: size}, lambda _: price)
            self._margin += now[3] - margin
        self._symbols[symbol] = now
        self._worth += value - worth
        self._gross += now[1] - gross
        return now[1]
