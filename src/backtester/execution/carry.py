"""What it costs to hold positions through time: borrow fees, loan interest and funding."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from backtester.accounting.borrowing import BorrowFees, fee
from backtester.accounting.equity import BARS_AHEAD, MANY_HOLDINGS, Accrual, value
from backtester.accounting.interest import Interest
from backtester.accounting.ledger import Adjustment
from backtester.accounting.portfolio import Portfolio
from backtester.core.money import (
    BASIS_POINT,
    ZERO,
    add,
    exact,
    format_decimal,
    multiply,
    subtract,
)
from backtester.execution.venue import Venue
from backtester.markets.instruments import Perpetual

BLOCK = 4096  # bars whose interest and fees are booked at once


class _Payment(NamedTuple):
    first: int  # the earliest moment at which it may have fallen
    rate: Decimal


class Carry:
    """Charges the account for the time that it holds shorts, a loan or perpetuals.

    A funding time inside a bar may have come before or after any of that bar's fills, so the
    payment is the worst for any position that was held then. `markets.funding` explains moments.
    """

    def __init__(
        self, portfolio: Portfolio, venue: Venue, interest: Interest | None, first: int
    ) -> None:
        self._portfolio, self._venue, self._interest = portfolio, venue, interest
        self._clock, self._terms = venue.clock, venue.terms
        contracts, data = venue.terms.contracts.items(), venue.clock.data
        self._first, self._times, shorting = first, data.timeline.data, venue.terms.shorting
        self._borrow_rate = multiply(shorting.borrow_bps, BASIS_POINT) if shorting else ZERO
        self._fees_ahead: tuple[object, dict[int, Decimal]] = None, {}  # positions, fees by tick
        self._perpetuals = {
            s: c for s, c in contracts if isinstance(c, Perpetual) and s in data.by_symbol
        }
        self._due: dict[tuple[str, int], list[_Payment]] = defaultdict(list)  # by last moment
        self._held: dict[tuple[str, int], set[Decimal]] = defaultdict(set)  # by moment
        for symbol, perpetual in self._perpetuals.items():
            firsts, lasts = (at.tolist() for at in perpetual.funding.moments(data, symbol))
            rates = perpetual.funding.on_clock_of(data).rates.tolist()
            for earliest, last, rate in zip(firsts, lasts, rates, strict=True):
                self._due[symbol, last].append(_Payment(earliest, data.decimals[rate]))

    @property
    def has_funding(self) -> bool:
        return bool(self._perpetuals)

    def accrue(self, tick: int) -> None:
        """Book the interest and fees from the close at this tick to the next."""
        portfolio, interest, data = self._portfolio, self._interest, self._clock.data
        margin, bar = self._terms.margin, tick - self._first
        nanos = self._times[tick + 1] - self._times[tick]
        in_blocks = len(portfolio.shorts) >= MANY_HOLDINGS and not margin
        owed = ZERO if in_blocks else value(data, portfolio.shorts, tick, ZERO).copy_abs()
        # The proceeds of short sales are collateral, so they do not pay down the loan.
        loan = max(subtract(owed, portfolio.cash), ZERO) if margin else ZERO
        if interest:
            earning = add(portfolio.cash, loan) if loan else portfolio.cash
            portfolio.earn_interest(interest.on(earning, bar))
        if in_blocks:
            portfolio.pay_borrow(self._fee_from_block(tick))
        elif owed:
            portfolio.pay_borrow(fee(owed, self._borrow_rate, nanos))
        if loan and margin:
            # A loan cheaper than cash would turn leverage itself into alpha.
            least = interest.on(loan, bar) if interest else ZERO
            portfolio.pay_borrow(max(fee(loan, margin.rate, nanos), least))

    def _fee_from_block(self, tick: int) -> Decimal:
        """Return the borrow fee from this close. Those of the next few are worked out with it."""
        portfolio, (held, fees) = self._portfolio, self._fees_ahead
        if held is not portfolio.held or tick not in fees:
            ticks = range(tick, min(tick + BARS_AHEAD, len(self._times) - 1))
            terms = portfolio.shorts, self._borrow_rate, tick, ticks.stop
            fees = dict(zip(ticks, BorrowFees(self._clock.data, *terms).each(), strict=True))
            self._fees_ahead = portfolio.held, fees
        return fees[tick]

    def hold(self, start: int, stop: int) -> None:
        """Carry the positions through the bars from `start` up to `stop`, and mark each close."""
        portfolio = self._portfolio
        if not (self._interest or self._terms.margin or portfolio.shorts):
            portfolio.mark(stop - start)
        elif self._terms.is_cash:
            for tick in range(start - 1, stop - 1, BLOCK):
                self._accrue_block(tick, min(tick + BLOCK, stop - 1))
        else:
            for tick in range(start - 1, stop - 1):
                self.accrue(tick)
                portfolio.mark()

    def _accrue_block(self, start: int, stop: int) -> None:
        """Do `accrue` for each of these ticks, and mark the next close, in a cash account."""
        portfolio, bars = self._portfolio, stop - start
        accrual: Accrual
        each_fee: Iterable[Decimal] = ()
        interest = paid = ZERO
        if shorts := portfolio.shorts:
            accrual = fees = BorrowFees(self._clock.data, shorts, self._borrow_rate, start, stop)
            each_fee, paid = fees.each(), fees.total()
        if self._interest:
            span = start - self._first, stop - self._first
            accrual, interest = self._interest.compound(portfolio.balance, *span, each_fee)
        portfolio.accrue_and_mark(accrual, bars, interest, paid)

    def before_fills(self) -> None:
        """Pay the funding that fell due on the positions carried into this bar."""
        self._pay(inside=False)
        if self._clock.data.closes_only:  # its fills are at the close
            self.before_close()

    def note_positions(self) -> None:
        """Note that the present positions were held inside this bar."""
        for symbol in filter(self._clock.has_bar, self._perpetuals):
            self._note(symbol, inside=True)

    def before_close(self) -> None:
        """Pay the funding that fell due inside this bar, unless that has been done."""
        self._pay(inside=True)

    def _note(self, symbol: str, inside: bool) -> int:
        moment = 2 * (self._clock.count(symbol) - 1) + inside
        self._held[symbol, moment].add(self._portfolio.position(symbol))
        self._held.pop((symbol, moment - 4), None)  # no payment reaches so far back
        return moment

    @exact
    def _pay(self, inside: bool) -> None:
        for symbol in filter(self._clock.has_bar, self._perpetuals):
            moment, perpetual = self._note(symbol, inside), self._perpetuals[symbol]
            for first, rate in self._due.pop((symbol, moment), ()):
                moments = (self._held.get((symbol, at), {ZERO}) for at in range(first, moment + 1))
                held = (position for positions in moments for position in positions)
                owed = max(size * rate + abs(size) * perpetual.markup for size in held)
                if owed:
                    cash = -owed * perpetual.exposure(self._venue.open(symbol))
                    after, detail = self._portfolio.position(symbol), f"at {format_decimal(rate)}"
                    self._portfolio.adjust(
                        Adjustment(self._clock.now, symbol, "funding", cash, after, detail)
                    )
