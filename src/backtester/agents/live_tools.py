"""Find the tools in an agent's reach that are not simulated, without running any of its code."""

import contextlib
import enum
import gc
import re
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from backtester.agents.fence_endpoints import Endpoints
from backtester.errors import UsageError
from backtester.isolation.origin import OUR_PACKAGES, is_user_defined, is_user_module
from backtester.isolation.reach import nested_code, operands, reached_globals

BROKERS = frozenset(
    "alpaca alpaca_trade_api alpaca_mcp_server robin_stocks pyrh ib_insync ib_async ibapi ibind "
    "ccxt ccxtpro binance coinbase cbpro krakenex kraken pybit okx kucoin hyperliquid schwab "
    "schwabdev tda tastytrade pyetrade webull oandapyV20 v20 MetaTrader5 kiteconnect "
    "upstox_client SmartApi fyers_apiv3 futu moomoo tigeropen longport easytrader xtquant "
    "snaptrade_client py_clob_client".split()
)
_NETWORK = frozenset("requests httpx httpx2 aiohttp urllib urllib3 http socket websockets".split())
# These hold no tools, or lead to everything in the process.
_INERT = frozenset("numpy pandas pyarrow polars logging ipykernel IPython _pytest typing".split())
# The rest are matched against "package.Class", so that no library is imported.
_GUARDS = re.compile(r"backtester\.(LiveGuard|Guarded\w+)")
_CARRIERS = re.compile(r"backtester\.(Agent|Model)")
_MCP = re.compile(r"(mcp|fastmcp)\.\w*(Client|Session|SessionGroup)|\w+\.\w*(MCP|Mcp)\w*")
_NATIVE_CONNECTIONS = re.compile(r"zmq\.Socket|(psycopg2?|pyodbc|MySQLdb)\.(Async)?[cC]onnection")
_PLACES_ORDERS = re.compile(
    r"(^|_)((place|submit|create|send|execute)_(\w+_)?(order|trade)s?|order_(buy|sell)\w*"
    r"|(buy|sell)_(stock|share|crypto|option)s?|(market|limit)_(buy|sell))(_tool|_async)?$"
)
_PLAIN = frozenset({str, bytes, int, float, bool, complex, type(None), CodeType, FrameType})


def require_simulated(agent: object, endpoints: Sequence[str] = ()) -> None:
    """A connection that is open to one of `endpoints` is the model's, and is allowed."""
    listed = Endpoints(endpoints)
    waiting: deque[tuple[str, Any]] = deque([("agent", agent)])
    seen = {id(agent): agent}  # holding each keeps its id from being used again
    while waiting:
        name, thing = waiting.popleft()
        if what := _live(thing, listed):
            raise UsageError(
                f"The agent holds a tool that is not simulated: `{name}` is {what}. On probation "
                "an agent trades only through the `tools` that it is given. Take it out of the "
                "agent's reach, or if it is the model's connection, list that in endpoints=."
            )
        for path, part in _parts(name, thing):
            if type(part) not in _PLAIN and id(part) not in seen:
                seen[id(part)] = part
                waiting.append((path, part))


class _Import:
    """A library that a function imports only when it runs."""

    def __init__(self, package: str) -> None:
        self.package = package


def _live(thing: Any, endpoints: Endpoints) -> str | None:
    kind = type(thing)
    if kind is _Import:
        return f"the broker SDK {thing.package}"
    if issubclass(kind, ModuleType):
        is_sdk = _package(thing) in BROKERS and not is_user_module(thing)
        return f"the broker SDK {_package(thing)}" if is_sdk else None
    if kind is FunctionType:
        if is_user_defined(thing):
            return "a function that sends orders over the network" if _sends_orders(thing) else None
        return f"part of the broker SDK {_package(thing)}" if _package(thing) in BROKERS else None
    if issubclass(kind, socket.SocketType):
        return _connection(thing, endpoints)
    if issubclass(kind, subprocess.Popen) and thing.stdin and thing.poll() is None:
        return "a pipe to a running program"
    is_class = issubclass(kind, type)
    bases = [base for base in _bases(thing if is_class else kind) if not is_user_defined(base)]
    return next(filter(None, (_live_as(base, thing, is_class) for base in bases)), None)


def _live_as(base: type, thing: Any, is_class: bool) -> str | None:
    """`base` is a library's class, which `thing` is or comes from."""
    package, label = _package(base), _label(base)
    if package in BROKERS:
        is_data = issubclass(base, enum.Enum | BaseException) or label.endswith(
            ("Request", "Model")
        )
        return None if is_data else f"the {base.__name__} of the broker SDK {package}"
    if is_class or package == "builtins":
        return None
    if package in OUR_PACKAGES:
        return (
            f"a {base.__name__}, which fronts a real broker" if _GUARDS.fullmatch(label) else None
        )
    if _MCP.fullmatch(label) and not issubclass(base, BaseException):
        return f"an MCP client ({base.__name__})"
    if _NATIVE_CONNECTIONS.fullmatch(label) and not getattr(thing, "closed", False):
        return f"an open connection ({label})"
    if method := next(filter(_places_orders, vars(base)), None):
        return f"a {base.__name__} with the method {method}"
    if "Tool" in base.__name__:
        name = _attributes(thing).get("name")
        if _places_orders(name) and not _wraps_tools(thing):
            return f"a {base.__name__} named {name}"
    return None


def _connection(sock: socket.socket, endpoints: Endpoints) -> str | None:
    try:
        peer, own = socket.SocketType.getpeername(sock), socket.SocketType.getsockname(sock)
    except OSError:  # closed, or yet to connect, which the fence will judge
        return None
    if not (peer or own) or endpoints.has(peer):  # a socket pair has no names
        return None
    return "an open connection" + (f" to {peer[0]}:{peer[1]}" if type(peer) is tuple else "")


def _places_orders(name: object) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name) if type(name) is str else ""
    return bool(_PLACES_ORDERS.search(words.lower()))


def _uses_tools(function: FunctionType) -> bool:
    parts = nested_code(function.__code__)
    names = (n for code in parts for n in (*code.co_names, *code.co_varnames, *code.co_freevars))
    return any("tools" in name.lower() for name in names)


def _sends_orders(function: FunctionType) -> bool:
    if not _places_orders(function.__name__) or _uses_tools(function):
        return False
    imported = {name.partition(".")[0] for name in operands(function.__code__, "IMPORT_NAME")}
    return bool(_NETWORK & (imported | set(map(_package, reached_globals(function).values()))))


def _wraps_tools(tool: object) -> bool:
    """A framework's tool may be no more than the user's own way to call the simulated ones."""
    layer, seen = [tool], set()
    for _ in range(5):
        layer = [part for thing in layer for _, part in _parts("", thing) if id(part) not in seen]
        seen.update(map(id, layer))
        if any(type(f) is FunctionType and is_user_defined(f) and _uses_tools(f) for f in layer):
            return True
    return False


def _parts(name: str, thing: Any) -> Iterator[tuple[str, Any]]:
    kind = type(thing)
    if kind is FunctionType:
        yield from _reached_by(name, thing)
    elif kind in (MethodType, BuiltinMethodType):
        yield name, thing.__self__
        yield name, getattr(thing, "__func__", None)
    elif issubclass(kind, type):
        for base in filter(is_user_defined, _bases(thing)):
            yield from ((f"{base.__name__}.{key}", value) for key, value in vars(base).items())
    elif not issubclass(kind, ModuleType) and not _is_inert(kind):
        attributes = _attributes(thing)
        yield from ((f"{name}.{key}", value) for key, value in attributes.items())
        if issubclass(kind, dict):
            for at, (key, value) in enumerate(list(dict.items(thing))):
                if type(value) not in _PLAIN and key != "__builtins__":
                    yield f"{name}[{key if type(key) in (str, int) else at!r}]", value
        elif issubclass(kind, list | tuple):
            items = enumerate((list if issubclass(kind, list) else tuple).__iter__(thing))
            yield from ((f"{name}[{at}]", item) for at, item in items if type(item) not in _PLAIN)
        else:  # sets, partials, properties and caches keep their contents out of sight
            hidden = gc.get_referents(thing)
            yield from ((name, p) for p in hidden if type(p) is not dict or "__builtins__" not in p)
        yield name, kind


def _is_inert(kind: type) -> bool:
    if is_user_defined(kind):
        return False
    package = _package(kind)
    return package in _INERT or (package in OUR_PACKAGES and not _CARRIERS.fullmatch(_label(kind)))


def _reached_by(name: str, function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Of a library's function, only what it wraps."""
    code = function.__code__
    reached = dict(function.__kwdefaults__ or {})
    arguments = reversed(code.co_varnames[: code.co_argcount])
    reached |= zip(arguments, reversed(function.__defaults__ or ()), strict=False)
    for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            reached[variable] = cell.cell_contents
    reached |= {f"{name}.{key}": value for key, value in vars(function).items()}
    if not is_user_module(sys.modules.get(function.__globals__.get("__name__", ""))):
        yield from reached.items()
        return
    reached |= reached_globals(function)
    for imported in operands(code, "IMPORT_NAME"):
        package = imported.partition(".")[0]
        absent = _Import(package) if package in BROKERS else None
        reached[f"import {imported}"] = sys.modules.get(imported, absent)
    yield from reached.items()
    mentioned = {word for part in nested_code(code) for word in part.co_names}
    modules = [value for value in reached.values() if type(value) is ModuleType]
    for module in modules:  # it grows, for `package.module.client`
        for word in sorted(mentioned & vars(module).keys()) if is_user_module(module) else ():
            yield f"{module.__name__}.{word}", (value := vars(module)[word])
            if type(value) is ModuleType and value not in modules:
                modules.append(value)


def _attributes(thing: object) -> dict[str, Any]:
    """Read through descriptors that Python made, so that no property runs."""
    found: dict[str, Any] = {}
    for base in _bases(type(thing)):
        for name, member in vars(base).items() if base.__module__ != "builtins" else ():
            with contextlib.suppress(AttributeError, TypeError):  # an empty slot
                if name == "__dict__" and type(member) in (
                    GetSetDescriptorType,
                    MemberDescriptorType,
                ):
                    found |= member.__get__(thing)
                elif type(member) is MemberDescriptorType:
                    found[name] = member.__get__(thing)
    return found


def _package(thing: Any) -> str:
    if issubclass(type(thing), ModuleType):
        return str(vars(thing).get("__name__")).partition(".")[0]
    owner = thing if issubclass(type(thing), type | FunctionType) else type(thing)
    return str(owner.__module__).partition(".")[0]


def _label(kind: type) -> str:
    return f"{_package(kind)}.{kind.__name__}"


def _bases(kind: type) -> tuple[type, ...]:
    bases: tuple[type, ...] = type.__getattribute__(kind, "__mro__")
    return bases
