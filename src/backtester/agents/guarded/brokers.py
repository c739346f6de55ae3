"""How the guard reads each profile."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qs, urlsplit

from backtester.agents import catalogue
from backtester.agents.guarded.reader import REFUSALS, Quote, Reader
from backtester.agents.profiles import alpaca, robinhood
from backtester.agents.profiles.common import MOST_ROWS
from backtester.agents.profiles.spelling import amount, invalid, number, rfc3339, text
from backtester.agents.tool import Json
from backtester.errors import UsageError

_AMOUNTS = "quantity", "notional", "limit_price", "stop_price", "stop_loss", "take_profit"


def _signed(quantity: object, side: object) -> Decimal:
    return number(quantity).copy_abs().copy_negate() if side == "short" else number(quantity)


def _all_of(orders: list[Json], most: int) -> list[Json]:
    if len(orders) >= most:
        raise UsageError(f"There are {most} open orders or more, too many to list. Cancel some.")
    return orders


class Probation(Reader):
    profile, ordering, cancelling = catalogue.PROFILE, ("place_order",), ("cancel_order",)

    def body(self, result: Json) -> Any:
        return result

    def now(self) -> object:
        return rfc3339(self.read("get_clock")["now"])

    def money(self) -> tuple[Any, Any]:
        account = self.read("get_account")
        return account["cash"], account["equity"]

    def positions(self) -> dict[str, Decimal]:
        return {p["symbol"]: number(p["quantity"]) for p in self.read("get_positions")["positions"]}

    def open_orders(self) -> list[Json]:
        return _all_of(self.read("get_orders", status="open", count=MOST_ROWS)["orders"], MOST_ROWS)

    def quotes(self, symbols: list[str]) -> dict[str, Quote]:
        quotes = self.read("get_quotes", symbols=symbols)["quotes"]
        return {quote["symbol"]: (quote["price"], quote["time"]) for quote in quotes}

    def terms(self, name: str, arguments: Json) -> Json:
        if ("quantity" in arguments) == ("notional" in arguments) or (
            "notional" in arguments and {"limit_price", "stop_price"} & set(arguments)
        ):
            raise invalid("Give either a quantity or, for a market order, a notional.")
        return arguments | {n: text(amount(arguments[n], n)) for n in _AMOUNTS if n in arguments}

    def earlier(self, terms: Json) -> tuple[Json, Json] | None:
        for row in self.read("get_orders", symbol=terms["symbol"], count=MOST_ROWS)["orders"]:
            if row["client_order_id"] == terms["client_order_id"]:
                return row, {"order": row}
        return None

    def repeated(self, name: str, reply: Json) -> Json:
        return reply | {"repeated": True}

    def state_in(self, reply: Json) -> str:
        return str(reply["order"]["state"])

    def is_refusal(self, error: Json) -> bool:
        return error["code"] in REFUSALS


class Robinhood(Reader):
    profile = robinhood.PROFILE
    ordering, cancelling = ("place_equity_order",), ("cancel_equity_order",)
    waivable = "market_hours", "tax_lots"

    def now(self) -> object:
        return self.read("get_accounts").get("simulated_time") or datetime.now(UTC)

    def money(self) -> tuple[Any, Any]:
        portfolio = self.read("get_portfolio", account_number=self._number())
        return portfolio["cash"], portfolio["total_value"]

    def positions(self) -> dict[str, Decimal]:
        rows = self._pages("get_equity_positions", "positions")
        return {row["symbol"]: _signed(row["quantity"], row.get("type")) for row in rows}

    def open_orders(self) -> list[Json]:
        page = self.read("get_equity_orders", account_number=self._number())
        rows = page["orders"]
        if page.get("next"):  # a long history: ask by state, in the order of an order's life
            states = robinhood.OPEN_STATES
            rows = [r for s in states for r in self._pages("get_equity_orders", "orders", state=s)]
        latest = {row["id"]: row for row in rows}.values()
        return [self._order(row) for row in latest if row["state"] not in robinhood.FINAL_STATES]

    def quotes(self, symbols: list[str]) -> dict[str, Quote]:
        results = self.read("get_equity_quotes", symbols=symbols)["results"]
        quotes = [result["quote"] for result in results if result and result.get("quote")]
        return {q["symbol"]: (q["last_trade_price"], q["venue_last_trade_time"]) for q in quotes}

    def terms(self, name: str, arguments: Json) -> Json:
        if arguments["account_number"] != self._number():
            raise invalid(f"Orders may go only to the guarded account, {self._number()}.")
        return robinhood.terms(arguments)

    def earlier(self, terms: Json) -> tuple[Json, Json] | None:
        page = self.read("get_equity_orders", account_number=self._number(), symbol=terms["symbol"])
        for row in page["orders"]:
            if row.get("ref_id") == terms["client_order_id"]:
                return self._order(row), self.profile.result(self.ordering[0], {"order": row})
        return None

    def state_in(self, reply: Json) -> str:
        return str(self.body(reply)["order"]["state"])

    def is_refusal(self, error: Json) -> bool:
        return error.get("code") == robinhood.INVALID_PARAMS or error.get("reason") in REFUSALS

    def _number(self) -> str:
        if self._account_number is None:
            accounts = self.read("get_accounts")["accounts"]
            numbers = [row["account_number"] for row in accounts if row["agentic_allowed"]]
            if len(numbers) != 1:
                raise UsageError(f"{len(numbers)} accounts allow agents. Give account_number=.")
            self._account_number = str(numbers[0])
        return self._account_number

    def _pages(self, name: str, key: str, **filters: str) -> list[Json]:
        rows, cursors = [], set()
        while True:
            page = self.read(name, account_number=self._number(), **filters)
            rows += page[key]
            if not (cursor := page.get("next")):
                return rows
            if cursor in cursors:
                raise UsageError(f"{name} gives the same page again.")
            cursors.add(cursor)
            filters["cursor"] = parse_qs(urlsplit(cursor).query).get("cursor", [cursor])[0]

    def _order(self, row: Json) -> Json:
        dollars, is_stop = row.get("dollar_based_amount"), row["trigger"] == "stop"
        return {name: row[name] for name in ("id", "symbol", "side", "quantity")} | {
            "type": "stop" if is_stop else row["type"],
            "notional": dollars["amount"] if isinstance(dollars, dict) else dollars,
            "filled": row["cumulative_quantity"],
            "limit_price": None if row["type"] == "market" else row["price"],
            "stop_price": row["stop_price"] if is_stop else None,
        }


class Alpaca(Reader):
    profile, ordering = alpaca.PROFILE, ("place_stock_order", "close_position")
    cancelling = "cancel_order_by_id", "cancel_all_orders"
    waivable = "extended_hours", "time_in_force", "stop_loss_limit_price"

    def body(self, result: Json) -> Any:
        """An MCP server may wrap a list, as structured content must be an object."""
        data = result["data"]
        return data["result"] if isinstance(data, dict) and list(data) == ["result"] else data

    def now(self) -> object:
        return self.read("get_clock")["timestamp"]

    def money(self) -> tuple[Any, Any]:
        account = self.read("get_account_info")
        return account["cash"], account["equity"]

    def positions(self) -> dict[str, Decimal]:
        return {p["symbol"]: _signed(p["qty"], p["side"]) for p in self.read("get_all_positions")}

    def open_orders(self) -> list[Json]:
        rows = self.read("get_orders", status="open", limit=alpaca.MOST_ORDERS)
        return [row | {"quantity": row["qty"]} for row in _all_of(rows, alpaca.MOST_ORDERS)]

    def quotes(self, symbols: list[str]) -> dict[str, Quote]:
        quotes = self.read("get_stock_latest_quote", symbols=",".join(symbols))["quotes"]
        # An empty side of the book is given as zero.
        return {symbol: (q["ap"] or q["bp"], q["t"]) for symbol, q in quotes.items()}

    def terms(self, name: str, arguments: Json) -> Json:
        if name == "place_stock_order":
            return alpaca.terms(arguments)
        wanted = arguments["symbol_or_asset_id"]
        for row in self.read("get_all_positions"):
            if wanted in (row["symbol"], row.get("asset_id")):
                held = _signed(row["qty"], row["side"])
                return alpaca.closing_terms(arguments, row["symbol"], held)
        raise alpaca.no_position(wanted)

    def earlier(self, terms: Json) -> tuple[Json, Json] | None:
        query = {"status": "all", "limit": alpaca.MOST_ORDERS, "symbols": terms["symbol"]}
        for row in self.read("get_orders", **query):
            if row["client_order_id"] == terms["client_order_id"]:
                return row | {"quantity": row["qty"]}, self.profile.result(self.ordering[0], row)
        return None

    def repeated(self, name: str, reply: Json) -> Json:
        return self.profile.error(name, alpaca.repeated_id())

    def state_in(self, reply: Json) -> str:
        return str(self.body(reply)["status"])

    def is_refusal(self, error: Json) -> bool:
        return bool(400 <= error["http_status"] < 500 and error["http_status"] != 408)


READERS: dict[str, type[Reader]] = {r.profile.name: r for r in (Probation, Robinhood, Alpaca)}
