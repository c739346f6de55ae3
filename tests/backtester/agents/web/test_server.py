"""The broker over HTTP, and the relay from stdio."""

import contextlib
import io
import json
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from backtester.agents.web import relay
from backtester.agents.web.routes import ROUTES
from backtester.agents.web.server import MAX_REQUEST_BYTES, HttpReply, Route
from mcp_helpers import BARS, FREE_FLAGS, connected
from web_helpers import served

pytestmark = pytest.mark.allow_hosts(["127.0.0.1"], allow_unix_socket=True)

PING = b'{"jsonrpc": "2.0", "id": 7, "method": "ping"}'


def send(url, body=PING, method="POST", path=None, **headers):
    parts = urlsplit(url)
    with contextlib.closing(HTTPConnection(parts.netloc)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path or url.partition(parts.netloc)[2], body, named)
        reply = connection.getresponse()
        return reply.status, reply.read()


def test_the_sdks_client_lists_and_calls_tools_over_streamable_http():
    with served() as url, connected(url) as call:
        assert [tool["name"] for tool in call.tools()] == ["echo"]
        assert call("echo", word="héllo") == {"name": "echo", "word": "héllo"}
        assert call.raw("other").is_error


def test_every_request_needs_the_token_in_its_path_or_as_a_bearer():
    with served() as url:
        token = url.split("/")[3]
        assert send(url)[0] == send(url, path="/mcp", Authorization=f"Bearer {token}")[0] == 200
        assert send(url, path="/mcp")[0] == send(url, path=f"/{token[:-1]}/mcp")[0] == 403
        assert send(url, path="/mcp", Authorization="Bearer é")[0] == 403


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"not JSON", 400, -32600),
        (b"[" * 100_000, 400, -32600),
        (b'{"id": 1e999, "method": "ping"}', 400, -32600),
        (b'{"id": 1, "method": "resources/list"}', 200, -32601),
        (
            b'{"id": 1, "method": "tools/call", "params": {"name": "a", "arguments": 3}}',
            200,
            -32602,
        ),
    ],
    ids=["text", "deep", "infinite", "method", "arguments"],
)
def test_a_malformed_message_gets_an_error(body, status, code):
    with served() as url:
        given, reply = send(url, body)
    assert (given, json.loads(reply)["error"]["code"]) == (status, code)


def test_a_body_may_come_in_chunks_but_not_past_the_limit():
    with served() as url:
        assert json.loads(send(url, iter([PING[:9], PING[9:]]))[1])["id"] == 7
        assert send(url, None, Content_Length=str(MAX_REQUEST_BYTES + 1))[0] == 413


def test_a_route_gets_its_request_and_is_served_only_for_its_profile():
    def handle(request, broker):
        return HttpReply(201, broker.call("echo", {"path": request.path, **request.query}).result)

    routes = [*ROUTES, Route("/a/", handle), Route("/b/", handle, profile="alpaca")]
    with served(routes=routes) as url:
        status, reply = send(url.replace("/mcp", "/a/B%2FC?n=1"), None, "GET")
        assert (status, json.loads(reply)) == (201, {"name": "echo", "path": "/a/B/C", "n": "1"})
        assert send(url.replace("/mcp", "/b/"), None, "GET")[0] == 404


def test_the_relay_says_that_the_turn_is_over_once_the_broker_has_gone():
    with served() as url:
        pass
    replies = io.BytesIO()
    relay.relay(url, io.BytesIO(b'{"method": "notifications/initialized"}\n' + PING), replies)
    assert json.loads(replies.getvalue()) == {"jsonrpc": "2.0", "id": 7, "error": relay.TURN_OVER}


@pytest.mark.parametrize(
    "url", ["4100/mcp", "http://127.0.0.1:4100/a b", "http://127.0.0.1:1/\ud800"], ids=ascii
)
def test_an_attach_file_holds_a_plain_loopback_address_or_is_refused(tmp_path, url):
    (tmp_path / "at").write_text(json.dumps({"format": relay.FORMAT, "url": url}))
    with pytest.raises(ValueError, match="not a broker's attach file"):
        relay.url_in(str(tmp_path / "at"))


def test_the_relay_loads_neither_the_engine_nor_the_sdk(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "verify", "broker", "--attach", "at"]
    with served() as url:
        (tmp_path / "at").write_text(json.dumps({"format": relay.FORMAT, "url": url}))
        done = subprocess.run(command, input=PING, capture_output=True, cwd=tmp_path, check=True)
    assert json.loads(done.stdout) == {"jsonrpc": "2.0", "id": 7, "result": {}}
    loaded = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert "json" in loaded
    assert not loaded & {"numpy", "pandas", "mcp", "rich"}


def test_the_broker_is_served_on_a_port_with_the_token_that_was_set(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBATION_BROKER_TOKEN", token := "an-invented-token-1234")
    BARS.to_csv(tmp_path / "bars.csv", index=False)
    command = [sys.executable, "-m", "verify", "broker", "--data", "bars.csv", *FREE_FLAGS]
    pipes = {"stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen([*command, "--http", "0"], **pipes) as process:
        try:
            shown = process.stderr.readline().strip().removeprefix("PROBATION_BROKER_URL=")
            assert send(shown)[0] == 403
            url = shown.replace("$PROBATION_BROKER_TOKEN", token)
            for turn in (1, 2, 3, 4):
                params = {"name": "end_turn", "arguments": {"turn": turn}}
                _, reply = send(
                    url, json.dumps({"id": 1, "method": "tools/call", "params": params})
                )
            assert json.loads(reply)["result"]["structuredContent"]["done"]
            assert token not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 1  # it never traded
