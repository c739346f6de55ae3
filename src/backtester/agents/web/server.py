"""A small HTTP server on loopback, which serves one broker to one agent.

To serve the broker in another shape, write a function `handle(request, broker)` that returns an
`HttpReply`, and add a `Route` for it to `ROUTES` in routes.py:

    def handle(request: HttpRequest, broker: ServedBroker) -> HttpReply:
        answer = broker.call("get_account_info", {})
        return HttpReply(403 if answer.is_error else 200, answer.result)

    Route("/v2/", handle, {"APCA_API_BASE_URL": "{base}"}, profile="alpaca")

A route reaches the broker only through `broker.call`. So the same route is recorded in a simulated
run and guarded in a live one, in the sandbox or outside it.

Every request needs the token, as the first part of its path or as a bearer token. The path that a
route sees has no token in it.
"""

import contextlib
import json
import secrets
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from backtester.agents.tools.spec import Json, strict_json

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 2**25
LAST_REPLY_SECONDS = 1  # for a reply that is on its way when serving ends


class Answer(NamedTuple):
    result: Json
    is_error: bool = False

    def for_mcp(self) -> Json:
        """Return the result of tools/call.

        As Alpaca's server does, it gives an error that is only a message as plain text, and does
        not flag a refusal that lies inside `data`.
        """
        is_error = self.is_error and "data" not in self.result
        if (
            is_error
            and isinstance(error := self.result.get("error"), dict)
            and [*error] == ["message"]
        ):
            return {"content": [{"type": "text", "text": error["message"]}], "isError": True}
        text = {"type": "text", "text": json.dumps(self.result, ensure_ascii=False)}
        return {"content": [text], "structuredContent": self.result, "isError": is_error}


@dataclass(frozen=True)
class ServedBroker:
    """The broker behind the routes. `schemas` are in MCP's style, and `call` never raises."""

    profile: str
    schemas: Sequence[Json]
    call: Callable[[str, Json], Answer]
    instructions: str | None = None


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str  # with its escapes decoded
    query: Mapping[str, str]
    headers: Mapping[str, str]  # by name in lower case
    body: bytes

    def json(self) -> Any:
        """Return the parsed body, or None if it is not JSON."""
        try:
            return strict_json(self.body)
        except ValueError:
            return None


class HttpReply(NamedTuple):
    """`body` is None for no content, bytes to send as they are, or else sent as JSON."""

    status: int
    body: Any = None
    headers: Mapping[str, str] = {}


@dataclass(frozen=True)
class Route:
    """A handler for every path that begins with `prefix`.

    Attributes:
        variables: Set in a command's environment. "{base}" is the server's URL with its token.
        profile: If given, the route is served only for a broker with this profile.
    """

    prefix: str
    handle: Callable[[HttpRequest, ServedBroker], HttpReply]
    variables: Mapping[str, str] = field(default_factory=dict)
    profile: str | None = None


class Site:
    """A broker's routes, behind a token."""

    def __init__(
        self, broker: ServedBroker, routes: Sequence[Route], token: str | None = None
    ) -> None:
        self._broker, self._token = broker, token or secrets.token_hex(16)
        self._routes = [route for route in routes if route.profile in (None, broker.profile)]

    def base(self, port: int) -> str:
        return f"http://{HOST}:{port}/{self._token}"

    def variables(self, port: int) -> dict[str, str]:
        """Return the environment variables through which a command finds the routes."""
        pairs = (pair for route in self._routes for pair in route.variables.items())
        return {name: value.format(base=self.base(port)) for name, value in pairs}

    def admitted(self, target: str, authorization: str) -> str | None:
        """Return a request's target without the token, or None if it did not give the token."""
        first, _, rest = target.removeprefix("/").partition("/")
        for given, left in ((first, f"/{rest}"), (authorization.removeprefix("Bearer "), target)):
            if secrets.compare_digest(given.encode(), self._token.encode()):
                return left
        return None

    def answer(self, request: HttpRequest) -> HttpReply:
        for route in self._routes:
            if request.path.startswith(route.prefix):
                return route.handle(request, self._broker)
        return _refusal(404, "Nothing is served at this path.")

    @contextlib.contextmanager
    def serving(self, listener: socket.socket) -> Iterator[None]:
        """Answer on `listener` within this block. At its end, every connection is closed."""
        connections: dict[socket.socket, threading.Thread] = {}
        alarm, bell = socket.socketpair()

        def converse(connection: socket.socket, address: Any) -> None:
            with connection, contextlib.suppress(OSError):
                _Conversation(connection, address, self)  # type: ignore[arg-type]
            del connections[connection]

        def accept() -> None:
            while all(key.fileobj is listener for key, _ in selector.select()):
                with contextlib.suppress(OSError):
                    caller = listener.accept()
                    thread = threading.Thread(target=converse, args=caller, daemon=True)
                    connections[caller[0]] = thread
                    thread.start()

        with listener, alarm, bell, selectors.DefaultSelector() as selector:
            selector.register(listener, selectors.EVENT_READ)
            selector.register(alarm, selectors.EVENT_READ)
            acceptor = threading.Thread(target=accept, daemon=True)
            acceptor.start()
            try:
                yield
            finally:
                bell.send(b"!")
                acceptor.join()
                deadline = time.monotonic() + LAST_REPLY_SECONDS
                for connection, thread in dict(connections).items():
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RD)
                        thread.join(deadline - time.monotonic())
                        connection.shutdown(socket.SHUT_RDWR)


class _Conversation(BaseHTTPRequestHandler):
    """The requests of one connection."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any  # the Site

    def _handle(self) -> None:
        target = self.server.admitted(self.path, self.headers.get("Authorization", ""))
        if target is None:
            self._send(_refusal(403, "The token is missing or wrong."))
        elif (body := self._body()) is None:
            self._send(_refusal(413, f"The body is malformed or over {MAX_REQUEST_BYTES:,} bytes."))
        else:
            path, _, query = target.partition("?")
            headers = {name.lower(): value for name, value in self.headers.items()}
            given = HttpRequest(self.command, unquote(path), dict(parse_qsl(query)), headers, body)
            self._send(self.server.answer(given))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle

    def _body(self) -> bytes | None:
        try:
            if "chunked" not in self.headers.get("Transfer-Encoding", ""):
                size = int(self.headers.get("Content-Length", 0))
                return self.rfile.read(size) if 0 <= size <= MAX_REQUEST_BYTES else None
            body = bytearray()
            while 0 <= (size := int(self.rfile.readline(99), 16)) <= MAX_REQUEST_BYTES - len(body):
                body += self.rfile.read(size + 2)[:-2]
                if not size:
                    return bytes(body)
        except ValueError:
            pass
        return None

    def _send(self, reply: HttpReply) -> None:
        body = b"" if reply.body is None else reply.body
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(reply.status)
        for name, value in {"Content-Type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since a path holds the token."""


def _refusal(status: int, message: str) -> HttpReply:
    """Refuse, and close the connection, since the request's body may not have been read."""
    return HttpReply(status, {"error": {"message": message}}, {"Connection": "close"})
