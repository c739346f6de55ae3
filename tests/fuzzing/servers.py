"""A target for each server. Each runs in this process, or on a loopback port that it opens."""

import base64
import contextlib
import json
import socket
import threading
from functools import partial
from io import BytesIO
from urllib.parse import quote, urlencode, urlsplit

import pytest

from alpaca_mock import Alpaca
from backtester import Agent, GuardedTools, Model, ProbationError, RiskLimits, UsageError
from backtester.agents.mcp.guard_proxy import guarded_server
from backtester.agents.mcp.server import server_of
from backtester.agents.mcp.turns import END_TURN_SCHEMA, Turns
from backtester.agents.model import called_elsewhere
from backtester.agents.profiles.common import uuid_of
from backtester.agents.sandbox.policy import CHAT, MESSAGES, RESPONSES
from backtester.agents.sandbox.proxy import ModelProxy
from backtester.agents.session import ExternalAgent
from backtester.agents.tools.client import schemas
from backtester.agents.web import alpaca, relay
from backtester.agents.web.server import Answer, HttpRequest, ServedBroker, Site
from broker_calls import ACCOUNT, PROFILES, order
from fuzzing.damage import TEXTS, altered, damaged, encoded, spoiled
from fuzzing.readers import BARS, collector, written
from fuzzing.tools import arguments_for, spoil
from helpers import engine
from mcp_helpers import connected
from sandbox_helpers import KEY, chat, provider, stream
from verifier_desk import TREND, Desk
from verify.mcp.tools import require_valid, tool_schemas
from web_helpers import served

CALLS = 12  # to each server
KNOWN = {"symbol": "AAA", "timeframe": "1Day", "order_id": uuid_of(1), **ACCOUNT}
KNOWN |= dict.fromkeys(["start", "end", "date", "since", "after", "until"], "2024-01-01")
PING = b'{"jsonrpc": "2.0", "id": 0, "method": "ping"}'

TARGETS = {}
target = collector(TARGETS)


def strictly_parsed(text):
    """As a client in another language would, which takes neither NaN nor Infinity."""
    return json.loads(text, parse_constant=int)


def odd_json(rng, document):
    """The document as it is, with an odd value in it, or as text that may no longer be JSON."""
    choice = rng.random()
    content = json.dumps(altered(rng, document) if document and choice < 0.4 else document).encode()
    if choice > 0.9:  # unlike `spoiled`, this leaves the rest of the text valid
        return content.replace(b"1", rng.choice([b"1e999", b"-1e999", b"[" * 500 + b"]" * 500]), 1)
    return spoiled(rng, content) if document and choice > 0.7 else content


def some_call(rng, profile):
    tools = {tool["name"]: tool["inputSchema"] for tool in schemas(profile, "mcp")}
    if rng.random() < 0.5:
        name, arguments = order(profile, rng.choice(["buy", "sell"]), rng.choice([2, 20]))
        return name, spoil(rng, arguments, tools[name]["properties"], KNOWN)
    name = rng.choice(list(tools))
    return name, arguments_for(rng, tools[name], KNOWN)


@contextlib.contextmanager
def simulated(profile):
    """Yield a simulated broker. No call may end its run, and no thread may die of an error."""
    turns, errors = Turns(), []
    run = engine(BARS, Agent(turns, profile=profile, max_tool_calls=9_999))
    turns.start(lambda: {"equity": str(run.run().portfolio.equity)})
    with contextlib.closing(turns), pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "excepthook", lambda death: errors.append(death.exc_value))
        try:
            yield ServedBroker(profile, [*schemas(profile, "mcp"), END_TURN_SCHEMA], turns.call)
        finally:
            if cause := next(iter(errors), turns.error):
                raise AssertionError("The server failed") from cause


def exchange(rng, url, method, path, body):
    """Send a request, whose framing may be damaged, and check what comes back."""
    address, framing = urlsplit(url), f"Content-Length: {len(body)}"
    if rng.random() < 0.2:
        framing, body = "Transfer-Encoding: chunked", b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    base = address.path.removesuffix("/mcp")
    head = f"{method} {base}{path} HTTP/1.1\r\nConnection: close\r\n{framing}\r\n\r\n"
    request, is_whole = head.encode() + body, rng.random() < 0.85
    with socket.create_connection((address.hostname, address.port)) as connection:
        with contextlib.suppress(OSError):  # it may refuse before it has read everything
            connection.sendall(request if is_whole else spoiled(rng, request))
            connection.shutdown(socket.SHUT_WR)
        try:
            reply = connection.makefile("rb").read()
        except ConnectionResetError:
            return
    if is_whole:
        assert reply.startswith((b"HTTP/1.1 2", b"HTTP/1.1 4")), (request[:300], reply[:300])
        strictly_parsed(reply.partition(b"\r\n\r\n")[2] or b"null")


def some_message(rng, profile):
    name, arguments = some_call(rng, profile)
    method, params = rng.choice(
        [
            *[("tools/call", {"name": name, "arguments": arguments})] * 4,
            ("tools/call", {"name": "end_turn", "arguments": {"turn": 1}}),
            ("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}}),
        ]
    )
    return odd_json(rng, {"id": 1, "jsonrpc": "2.0", "method": method, "params": params})


@target
def http_mcp(rng, folder):
    with simulated(profile := rng.choice(PROFILES)) as broker, served(broker) as url:
        for _ in range(CALLS):
            exchange(rng, url, "POST", "/mcp", some_message(rng, profile))
        assert relay.answers(url)


@target
def stdio_relay(rng, folder):
    """Whatever comes before it, the last line gets its answer."""
    with simulated("probation") as broker, served(broker) as url:
        lines = b"\n".join(some_message(rng, "probation") for _ in range(CALLS))
        relay.relay(url, BytesIO(lines + b"\n" + PING), replies := BytesIO())
    *_, last = map(strictly_parsed, replies.getvalue().splitlines())
    assert last == {"jsonrpc": "2.0", "id": 0, "result": {}}


@target
def attach_file(rng, folder):
    """The address is only read. Nothing connects to it, since its port may have been altered."""
    content = odd_json(rng, {"format": relay.FORMAT, "url": "http://127.0.0.1:4100/token/mcp"})
    try:
        url = relay.url_in(str(written(folder / "probation.attach", content)))
    except ValueError as error:
        assert "attach file" in str(error)  # noqa: PT017
        raise UsageError(str(error)) from None
    assert url.startswith("http://127.0.0.1:")
    assert url.isascii()


def some_request(rng):
    endpoint, name = rng.choice(
        [*alpaca.ENDPOINTS.items(), *[("POST /v2/orders", "place_stock_order")] * 12]
    )
    method, path = endpoint.split()
    schema = next(tool for tool in schemas("alpaca", "mcp") if tool["name"] == name)["inputSchema"]
    given = arguments_for(rng, schema, KNOWN)
    if name == "place_stock_order":
        given = order("alpaca", rng.choice(["buy", "sell"]), rng.choice([2, 20]))[1]
        exits = {"take_profit": {"limit_price": 110}, "stop_loss": {"stop_price": 90.5}}
        given |= rng.choice([{}, {"qty": 1}, {"order_class": "bracket", **exits}])
    for key in list(given):
        if f"{{{key}}}" in path:
            path = path.replace(f"{{{key}}}", quote(encoded(str(given.pop(key))), safe=""))
    if "symbols" in given and rng.random() < 0.3:
        path = path.replace("/stocks/", "/stocks/AAA/").replace("snapshots", "snapshot")
    if method not in ("GET", "DELETE"):
        return method, path, odd_json(rng, given)
    if rng.random() < 0.2:
        token = base64.urlsafe_b64encode(odd_json(rng, [["AAA"], "2024-01-01T00:00:00Z"]))
        given["page_token"] = token.decode()
    query = urlencode({key: encoded(str(value))[:999] for key, value in given.items()})
    return method, f"{path}?{query}", b""


@target
def alpaca_rest(rng, folder):
    with simulated("alpaca") as broker, served(broker) as url:
        broker.call(*order("alpaca"))
        broker.call("end_turn", {"turn": 1})
        for _ in range(CALLS):
            exchange(rng, url, *some_request(rng))
        assert relay.answers(url)


@target
def guarded_tools(rng, folder):
    """No call raises, and no spelling of an order gets past a limit of 10 shares at about 100."""
    with simulated(profile := rng.choice(PROFILES)) as broker:
        limits, state = RiskLimits(max_position_value=1_000), folder / "guard.db"
        tools = GuardedTools(
            lambda *call: broker.call(*call).result, limits, state=state, profile=profile
        )
        for _ in range(CALLS):
            name, arguments = some_call(rng, profile)
            as_text = odd_json(rng, arguments).decode(errors="replace")
            try:
                result = tools.call(name, rng.choice([arguments, arguments, as_text]))
            except ProbationError as error:
                raise AssertionError(f"{name} raised, rather than refused") from error
            json.dumps(result, allow_nan=False)
        broker.call("end_turn", {"turn": 1})
        assert tools.guard.observe().positions.get("AAA", 0) <= 10


@target
def broker_answers(rng, folder):
    """Whatever the broker answers, the guard refuses in words and sends no forbidden order."""
    with simulated(profile := rng.choice(PROFILES)) as broker:
        broker.call(*order(profile))
        broker.call("end_turn", {"turn": 1})
        broker.call(*order(profile, limit_price=50))

        def call(name, arguments):
            assert (arguments.get("symbol"), arguments.get("side")) != ("BBB", "buy")
            result = broker.call(name, arguments).result
            return altered(rng, result) if rng.random() < 0.2 else result

        limits = RiskLimits(allowed_symbols=["AAA"], max_drawdown=0.5, liquidate=True)
        tools = GuardedTools(call, limits, state=folder / "guard.db", profile=profile)
        for _ in range(CALLS // 2):
            side, symbol = rng.choice([("buy", "AAA"), ("sell", "AAA"), ("buy", "BBB")])
            try:
                tools.call(*order(profile, side, 1, symbol, rng.choice([None, "a", "b"])))
                tools.poll()
            except ProbationError as error:
                raise AssertionError("It raised, rather than refused") from error


@target
def guard_proxy(rng, folder):
    """Through the SDK on both sides: odd calls from the agent, and odd text from the server."""
    from mcp import types

    broker = Alpaca(AAA=5)

    def answer(name, arguments):
        try:
            result = broker.call(name, arguments)
        except Exception:  # the mock has few tools, and checks no argument
            return Answer({"error": {"message": "Unknown tool"}}, True)
        text = odd_json(rng, result) if rng.random() < 0.2 else json.dumps(result).encode()
        return types.CallToolResult(content=[types.TextContent(text=text.decode(errors="replace"))])

    guard = partial(GuardedTools, limits=RiskLimits(allowed_symbols=["AAA"]), profile="alpaca")
    upstream = server_of(schemas("alpaca", "mcp"), answer)
    with (
        guarded_server(upstream, partial(guard, state=folder / "guard.db")) as server,
        connected(server) as call,
    ):
        for _ in range(CALLS // 2):
            name, arguments = some_call(rng, "alpaca")
            if "ud800" not in json.dumps(arguments):  # which the SDK's own reader refuses
                call.raw(name, **arguments).model_dump_json()  # as it is written to stdout
    assert all(o["symbol"] == "AAA" or o["side"] == "sell" for o in broker.placed)


PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
ASKED = {
    CHAT: {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Buy?"}, PICTURE]}],
        "tools": [{"type": "function", "function": {"name": "buy"}}],
        "stream_options": {"include_usage": True},
    },
    RESPONSES: {
        "input": [{"type": "function_call_output", "call_id": "c", "output": "1"}],
        "tools": [{"type": "namespace", "tools": [{"type": "function", "name": "buy"}]}],
        "tool_choice": {"type": "function"},
    },
    MESSAGES: {
        "messages": [{"role": "user", "content": [{"type": "tool_result", "content": "1"}]}],
        "tools": [{"name": "buy"}],
    },
}


class ModelCaller(ExternalAgent):
    """Asks its model through the sandbox's proxy, and is recorded as a sandboxed agent is."""

    def __init__(self, rng):
        self.rng = rng

    def __call__(self, tools):
        raise AssertionError("A turn is taken by its player.")

    def player(self, session):
        proxy = ModelProxy(session.agent.model, [])
        broker = ServedBroker("probation", [], None)
        return lambda tools: self.ask(Site(broker, proxy.routes(session.recorder.proxied)))

    def ask(self, site):
        path = self.rng.choice(list(ASKED))
        body = {"model": "fake-1", "stream": self.rng.random() < 0.5, "top_p": 1, **ASKED[path]}
        path = f"{'/anthropic' if path == MESSAGES else '/openai/v1'}{path}"
        reply = site.answer(HttpRequest("POST", path, {}, {}, odd_json(self.rng, body))).body
        assert KEY not in str(reply)
        assert isinstance(reply, bytes) or json.dumps(reply, allow_nan=False)


@target
def model_proxy(rng, folder):
    """Odd requests, which the sandbox's policy reads, and odd replies, whole or streamed."""

    def answer(path, body):
        reply = chat(f"1 {KEY}")
        reply = odd_json(rng, reply).decode(errors="replace") if rng.random() < 0.3 else reply
        return stream(reply, "[DONE]") if body.get("stream") else reply

    def own(request):
        reply = chat("Yes.")
        reply["choices"][0]["message"]["tool_calls"] = [{"id": "c", "function": {"name": "buy"}}]
        return altered(rng, reply | {"logprob": rng.choice([-1.5, float("-inf")])})

    model = rng.choice([None, Model(called_elsewhere, "fake-1"), Model(own, "fake-1")])
    agent = Agent(ModelCaller(rng), model=model, cassette=folder / "calls.jsonl")
    try:
        with pytest.MonkeyPatch.context() as patch, provider(patch, answer):
            engine(BARS, agent).run()
    finally:  # whatever was recorded can be read again
        *_, last = map(strictly_parsed, agent.cassette.read_bytes().splitlines())
    assert last["turn"] == len(BARS.timeline)


@target
def verifier_tools(rng, folder):
    desk = Desk(folder)
    (desk.root / "s.py").write_text(TREND)
    written(desk.root / "odd.py", damaged(rng, TREND.encode()))
    tools = tool_schemas({})
    name = rng.choice([*tools, *["backtest", "search_grid"] * 2])
    usual = {"strategy": rng.choice(["s.py", "s.py", "odd.py"]), "function": "s.py:signal"}
    usual |= {"params": {"n": 3}, "grid": {"n": [2, 4]}, "write": True, "rebalance": "weekly"}
    arguments = {k: v for k, v in usual.items() if k in tools[name]["inputSchema"]["properties"]}
    if name == "search_grid":
        del arguments["params"]
    if rng.random() < 0.2:
        arguments["strategy"] = rng.choice(["{}.py", "s.py:{}"]).format(rng.choice(TEXTS))
    elif arguments:
        arguments = altered(rng, arguments)
    require_valid(tools, name, arguments)
    reply = desk(name, **arguments)
    assert reply.get("error", {}).get("code") != "internal", (name, arguments, reply)
    assert "error" not in desk("list_trials")
