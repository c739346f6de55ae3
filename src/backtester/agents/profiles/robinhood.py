"""The equity tools of Robinhood's Trading MCP server. See docs/reference/broker-profiles.md.

First comes what their order arguments mean, which the live guard uses too. Then come the handlers,
which answer by calling our own tools, and last the tools as an agent sees them.
"""

import re

from backtester.agents.profiles import common
from backtester.agents.profiles.common import (
    invalid,
    moment,
    number,
    one_of,
    rfc3339,
    text,
    unsupported,
    uuid_of,
)
from backtester.agents.tools.spec import AMOUNT, TEXT, Json, Native, Profile, Tool, ToolError
from backtester.core.money import EXACT

OPEN_STATES = "new", "queued", "unconfirmed", "confirmed", "partially_filled", "pending_cancelled"
FINAL_STATES = "filled", "cancelled", "rejected", "failed", "voided"
PRICES_BY_TYPE = {
    "market": (),
    "limit": ("limit_price",),
    "stop_market": ("stop_price",),
    "stop_limit": ("limit_price", "stop_price"),
}

ACCOUNT_NUMBER = "5SIM0001"
_PAGE, _MOST_CLOSES = 100, 20
_STATES = {
    "open": "confirmed",
    "partly_filled": "partially_filled",
    "filled": "filled",
    "rejected": "rejected",
    "denied": "rejected",
}
_UNITS = {"minute": "m", "hour": "h", "day": "d", "week": "w"}


def terms(arguments: Json) -> Json:
    """Translate place_equity_order's arguments to those of our place_order."""
    if arguments.get("market_hours", "regular_hours") != "regular_hours":
        raise unsupported("Trading outside regular hours", "Leave market_hours out")
    if arguments.get("tax_lots"):
        raise unsupported("A choice of tax lots", "Leave tax_lots out")
    kind, names = arguments["type"], {"quantity": "quantity", "notional": "dollar_amount"}
    order = common.order_terms(arguments, kind, PRICES_BY_TYPE[kind], names)
    if kind != "market" and EXACT.remainder(number(order["quantity"]), 1):
        raise invalid("A fraction of a share needs a market order.")
    order["time_in_force"] = "gtc" if arguments.get("time_in_force") == "gtc" else "day"
    return order | ({"client_order_id": arguments["ref_id"]} if "ref_id" in arguments else {})


def _require_account(arguments: Json) -> None:
    if (given := arguments["account_number"]) != ACCOUNT_NUMBER:
        raise invalid(f"There is no account {given!r}. Take the number from get_accounts.")


def _order(order: Json) -> Json:
    executions = [
        {
            "id": uuid_of(order["id"], count),
            "price": text(fill["price"]),
            "quantity": text(fill["quantity"]),
            "timestamp": rfc3339(fill["time"]),
            "fees": text(fill["fee"]),
        }
        for count, fill in enumerate(order["fills"], 1)
    ]
    return {
        "id": uuid_of(order["id"]),
        "ref_id": order["client_order_id"],
        "symbol": order["symbol"],
        "side": order["side"],
        "type": "market" if order["limit_price"] is None else "limit",
        "trigger": "immediate" if order["stop_price"] is None else "stop",
        "state": _STATES.get(order["state"], "cancelled"),
        "quantity": text(order["quantity"]),
        "cumulative_quantity": text(order["filled"]),
        "price": text(order["limit_price"]),
        "stop_price": text(order["stop_price"]),
        "average_price": text(order["average_price"]),
        "fees": text(order["fees"]),
        "dollar_based_amount": text(order["notional"]),
        "time_in_force": "gfd" if order["time_in_force"] == "day" else "gtc",
        "placed_agent": "agentic",
        "created_at": rfc3339(order["placed"]),
        "last_transaction_at": rfc3339(order["updated"]),
        "executions": executions,
    }


def _quote(native: Native, quote: Json) -> Json:
    price, close = text(quote["price"]), text(quote["previous_close"])
    closed, adjusted = quote["previous_close_time"], None
    if closed:
        timeframe = None if native("get_clock")["phase"] == "close" else "1d"  # if intraday
        query = {"symbol": quote["symbol"], "count": 1, "timeframe": timeframe, "end": closed}
        adjusted = text(native("get_bars", adjustment="all", **query)["bars"][0]["close"])
    return {
        "symbol": quote["symbol"],
        "last_trade_price": price,
        "venue_last_trade_time": rfc3339(quote["time"]),
        "bid_price": price,
        "ask_price": price,
        "previous_close": close,
        "adjusted_previous_close": adjusted,
        "previous_close_date": closed and moment(closed).date().isoformat(),
        "has_traded": price is not None,
        "state": "active",
    }


def get_accounts(native: Native, _: Json) -> Json:
    account = {"account_number": ACCOUNT_NUMBER, "type": "individual", "state": "active"}
    return {
        "accounts": [account | {"is_default": True, "agentic_allowed": True}],
        # Robinhood has no clock tool, and the machine's time is of no use in a simulation.
        "simulated_time": rfc3339(native("get_clock")["now"]),
    }


def get_portfolio(native: Native, arguments: Json) -> Json:
    _require_account(arguments)
    account = native("get_account")
    return {
        "total_value": text(account["equity"]),
        "equity_value": text(EXACT.subtract(number(account["equity"]), number(account["cash"]))),
        "cash": text(account["cash"]),
        "currency": "USD",
        "buying_power": text(account["buying_power"]),
    }


def get_positions(native: Native, arguments: Json) -> Json:
    _require_account(arguments)
    if arguments.get("cursor"):
        raise invalid("All positions are on one page. Leave cursor out.")
    rows = [
        {
            "symbol": row["symbol"],
            "quantity": text(row["quantity"]),
            "intraday_quantity": text(row["bought_today"]),
            "average_buy_price": text(row["average_price"]),
            "shares_available_for_sells": text(row["free"] if is_long else 0),
            "shares_held_for_sells": text(row["reserved"] if is_long else 0),
            "type": "long" if is_long else "short",
        }
        for row in common.positions(native)
        for is_long in [row["quantity"] > 0]
    ]
    return {"positions": rows}


def get_quotes(native: Native, arguments: Json) -> Json:
    results = []
    for ours in native("get_quotes", symbols=arguments["symbols"])["quotes"]:
        quote = _quote(native, ours)
        day, price = quote["previous_close_date"], quote["previous_close"]
        close = {"close": {"symbol": quote["symbol"], "date": day, "price": price}}
        results.append(
            {"quote": quote} | ({} if len(arguments["symbols"]) > _MOST_CLOSES else close)
        )
    return {"results": results}


def get_historicals(native: Native, arguments: Json) -> Json:
    if arguments.get("bounds", "regular") != "regular":
        raise unsupported("History outside regular hours", "Leave bounds out")
    query = common.span(arguments, start="start_time", end="end_time")
    if "interval" in arguments:
        if not (match := re.fullmatch(rf"([1-9]\d*)?({'|'.join(_UNITS)})", arguments["interval"])):
            remedy = "Use minute, hour, day or week, or a multiple such as 5minute"
            raise unsupported(f"The interval {arguments['interval']!r}", remedy)
        query["timeframe"] = f"{match[1] or 1}{_UNITS[match[2]]}"
    adjustment = arguments.get("adjustment_type", "split")
    results = []
    for symbol in arguments["symbols"]:
        bars = [
            {"begins_at": rfc3339(bar["time"])}
            | {f"{name}_price": text(bar[name]) for name in ("open", "high", "low", "close")}
            | {"volume": bar["volume"]}
            for bar in common.bars(native, symbol, adjustment, **query)
        ]
        results.append({"symbol": symbol, "bars": bars})
    return {"results": results}


def place(native: Native, arguments: Json) -> Json:
    _require_account(arguments)
    return {"order": _order(common.place(native, terms(arguments))["order"])}


def review(native: Native, arguments: Json) -> Json:
    _require_account(arguments)
    order, checks = terms(arguments), []
    (quote,) = native("get_quotes", symbols=[order["symbol"]])["quotes"]
    try:
        common.place(native, order, preview=True)
    except ToolError as error:
        if error.code == "invalid_arguments":
            raise
        checks.append({"type": error.code, "message": str(error)})
    return arguments | {"order_checks": checks, "quote_data": _quote(native, quote)}


def get_orders(native: Native, arguments: Json) -> Json:
    _require_account(arguments)
    if "order_id" in arguments:
        found = [common.order_by_uuid(native, arguments["order_id"])]
    else:
        found = common.all_orders(native, **{k: arguments[k] for k in {"symbol"} & set(arguments)})
    orders = [_order(order) for order in found]
    for name in {"state", "symbol", "placed_agent"} & set(arguments):
        orders = [order for order in orders if order[name] == arguments[name]]
    if "created_at_gte" in arguments:
        since = moment(arguments["created_at_gte"], "created_at_gte")
        orders = [order for order in orders if moment(order["created_at"]) >= since]
    if cursor := arguments.get("cursor"):
        first = uuid_of(common.order_by_uuid(native, cursor)["id"])
        orders = [order for order in orders if order["id"] <= first]
    return {"orders": orders[:_PAGE], "next": orders[_PAGE]["id"] if orders[_PAGE:] else None}


def cancel(native: Native, arguments: Json) -> Json:
    _require_account(arguments)
    native("cancel_order", order_id=common.order_by_uuid(native, arguments["order_id"])["id"])
    return {"accepted": True}


INVALID_PARAMS, REFUSED = -32602, -32000
_GUIDES = {
    "place_equity_order": "The order is accepted, not yet filled. Follow it in get_equity_orders.",
    "review_equity_order": "Nothing was placed. To trade, call place_equity_order.",
    "cancel_equity_order": "See get_equity_orders for the order's final state.",
}


def _result(name: str, data: object) -> Json:
    return {"data": data, "guide": _GUIDES.get(name, "")}


def _error(_: str, error: ToolError) -> Json:
    code = INVALID_PARAMS if error.code in ("invalid_arguments", "unknown_tool") else REFUSED
    return {"error": {"code": code, "message": str(error), "reason": error.code}}


_ACCOUNT = {"account_number": TEXT}
_SYMBOLS = {"type": "array", "items": TEXT, "minItems": 1}
_ORDER = _ACCOUNT | {
    "symbol": TEXT,
    "side": one_of("buy", "sell"),
    "type": one_of(*PRICES_BY_TYPE),
    **dict.fromkeys(("quantity", "dollar_amount", "limit_price", "stop_price"), AMOUNT),
    "time_in_force": one_of("gfd", "gtc"),
    "market_hours": TEXT,
    "tax_lots": {"type": "array", "items": {"type": "object"}},
}
_ORDER_NEEDS = "account_number", "symbol", "side", "type"
_TOOLS = (
    Tool("get_accounts", "List your accounts, with the present time.", {}, (), get_accounts),
    Tool(
        "get_portfolio",
        "An account's total value, the value of its stocks, its cash and its buying power.",
        _ACCOUNT,
        ("account_number",),
        get_portfolio,
    ),
    Tool(
        "get_equity_positions",
        "The stocks that an account holds, and how many shares are free to sell. No prices.",
        _ACCOUNT | {"cursor": TEXT},
        ("account_number",),
        get_positions,
    ),
    Tool(
        "get_equity_quotes",
        "The latest price and the previous close of each symbol.",
        {"symbols": _SYMBOLS},
        ("symbols",),
        get_quotes,
    ),
    Tool(
        "get_equity_historicals",
        "Past bars for up to 10 symbols, from start_time (RFC 3339) to end_time or now. interval "
        "is minute, 5minute, hour, day, week or the like. adjustment_type defaults to split.",
        {"symbols": _SYMBOLS | {"maxItems": 10}}
        | dict.fromkeys(("start_time", "end_time", "interval", "bounds"), TEXT)
        | {"adjustment_type": one_of("none", "split", "all")},
        ("symbols", "start_time"),
        get_historicals,
    ),
    Tool(
        "place_equity_order",
        "Buy or sell a stock in regular hours. Give quantity or dollar_amount; dollar amounts and "
        "fractions need a market order. time_in_force defaults to gfd (good for the day). Give a "
        "new UUID as ref_id, and the same one when retrying: it will not trade twice.",
        _ORDER | {"ref_id": TEXT},
        _ORDER_NEEDS,
        place,
    ),
    Tool(
        "review_equity_order",
        "Check an order without placing it. order_checks lists what would stop it.",
        _ORDER,
        _ORDER_NEEDS,
        review,
    ),
    Tool(
        "get_equity_orders",
        "An account's orders, newest first. For the following page, give `next` as cursor.",
        _ACCOUNT
        | dict.fromkeys(("order_id", "symbol", "created_at_gte", "placed_agent", "cursor"), TEXT)
        | {"state": one_of(*OPEN_STATES, *FINAL_STATES)},
        ("account_number",),
        get_orders,
    ),
    Tool(
        "cancel_equity_order",
        "Cancel what is left of an open order.",
        _ACCOUNT | {"order_id": TEXT},
        ("account_number", "order_id"),
        cancel,
    ),
)
PROFILE = Profile("robinhood", _TOOLS, _result, _error, common.holds_error)
