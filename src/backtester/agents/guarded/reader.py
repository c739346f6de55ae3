"""A live account, read through a broker's own tools."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, ClassVar, TypeAlias

from backtester.agents.profiles.spelling import number, rfc3339
from backtester.agents.tool import Json, Profile
from backtester.errors import UsageError
from backtester.live import LiveAccount
from backtester.money import ROUND_DOWN, SMALLEST_FRACTION, positive, whole_lots

Call: TypeAlias = Callable[[str, Json], Json]
Quote: TypeAlias = tuple[Any, Any]  # the price and its time

# These refusals leave no doubt that there is no new order.
REFUSALS = (
    *("invalid_arguments", "unknown_tool", "unknown_symbol", "market_closed"),
    *("duplicate_order", "rejected", "denied"),
)


def shares_for(notional: object, price: object) -> Decimal:
    shares = ROUND_DOWN.divide(number(notional), positive(number(price), "The price"))
    return whole_lots(shares, SMALLEST_FRACTION)


class Reader(ABC):
    """One broker's dialect. Orders are given in the words of our own place_order."""

    profile: ClassVar[Profile]
    ordering: ClassVar[tuple[str, ...]]  # the tools that place orders
    cancelling: ClassVar[tuple[str, ...]]
    # Order arguments that change neither size nor price, so that a user may vouch for them.
    waivable: ClassVar[tuple[str, ...]] = ()

    def __init__(self, call: Call, account_number: str | None) -> None:
        self._call, self._account_number = call, account_number

    def account(self, ordered: Iterable[str]) -> LiveAccount:
        # Orders come first, so that a fill in between is counted twice rather than missed.
        orders, positions, (cash, equity) = self.open_orders(), self.positions(), self.money()
        quotes = self._some_quotes({*ordered, *positions, *(row["symbol"] for row in orders)})
        for row in orders:
            if row["quantity"] is None:
                row["quantity"] = shares_for(row["notional"], quotes[row["symbol"]][0])
        prices = {symbol: price for symbol, (price, _) in quotes.items()}
        times = {symbol: rfc3339(time) for symbol, (_, time) in quotes.items()}
        return LiveAccount(cash, equity, positions, orders, prices, times)

    def read(self, name: str, **arguments: object) -> Any:
        result = self._call(name, arguments)
        if self.profile.is_error(result):
            raise UsageError(f"{name} failed: {self.error_in(result)}")
        return self.body(result)

    def body(self, result: Json) -> Any:
        return result["data"]

    def error_in(self, result: Json) -> Any:
        return result.get("error") or self.body(result)["error"]

    def _some_quotes(self, symbols: set[str]) -> dict[str, Quote]:
        """One holding that cannot be quoted must not trap the rest."""
        try:
            return self.quotes(sorted(symbols)) if symbols else {}
        except UsageError:
            if len(symbols) == 1:
                return {}
            return {s: q for one in sorted(symbols) for s, q in self._some_quotes({one}).items()}

    @abstractmethod
    def now(self) -> object: ...

    @abstractmethod
    def money(self) -> tuple[Any, Any]:
        """Cash and equity."""

    @abstractmethod
    def positions(self) -> dict[str, Decimal]: ...

    @abstractmethod
    def open_orders(self) -> list[Json]: ...

    @abstractmethod
    def quotes(self, symbols: list[str]) -> dict[str, Quote]: ...

    @abstractmethod
    def terms(self, name: str, arguments: Json) -> Json:
        """What a call would order. It raises ToolError for what cannot be priced."""

    @abstractmethod
    def earlier(self, terms: Json) -> tuple[Json, Json] | None:
        """If the broker lists an order of this client id: its terms, and a reply that shows it."""

    def repeated(self, name: str, reply: Json) -> Json:
        """What the broker says when an order that got this reply comes again."""
        return reply

    @abstractmethod
    def state_in(self, reply: Json) -> str:
        """That of the order in a reply that is no error."""

    @abstractmethod
    def is_refusal(self, error: Json) -> bool:
        """Unlike after a timeout, it is certain that no order was placed."""
