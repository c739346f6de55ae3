"""`probation broker --attach FILE`: an MCP server on stdio that passes each message to the broker.

An agent starts it in every turn, so it imports only a few standard modules. The sandbox runs this
file as a script.
"""

import json
import re
import socket
import sys
from typing import IO

FORMAT = "probation-attach/2"
TURN_OVER = {"code": -32000, "message": "The broker has ended this turn. Exit now."}


def url_in(file: str) -> str:
    """Return the broker's URL in an attach file. Raises ValueError with what is wrong."""
    try:
        with open(file, "rb") as opened:  # noqa: PTH123 (pathlib is slow to import)
            match json.loads(opened.read(2**16)):
                case {"format": kind, "url": str(url)} if kind == FORMAT and _parts(url):
                    return url
    except OSError as error:
        raise ValueError(
            f"Cannot read {file}: {error.strerror}. It exists only during a turn of "
            f"`probation broker --attach {file} ... -- COMMAND`. Give both the same full path."
        ) from None
    except (ValueError, RecursionError):
        pass
    raise ValueError(f"{file} is not a broker's attach file. Choose another path.")


def post(url: str, message: bytes) -> bytes:
    """Send one message and return the reply, if any. Raises OSError once the turn is over."""
    port, path = _parts(url)
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", port))
        head = f"POST /{path} HTTP/1.0\r\nContent-Length: {len(message)}\r\n\r\n"
        connection.sendall(head.encode() + message)
        reply = b"".join(iter(lambda: connection.recv(2**16), b""))
    if not reply.startswith((b"HTTP/1.1 2", b"HTTP/1.1 400")):
        raise ConnectionError
    return reply.partition(b"\r\n\r\n")[2]


def answers(url: str) -> bool:
    try:
        return bool(post(url, b'{"jsonrpc": "2.0", "id": 0, "method": "ping"}'))
    except OSError:
        return False


def relay(url: str, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    for message in filter(bytes.strip, incoming):
        try:
            reply = post(url, message)
        except OSError:
            reply = _too_late(message)
        if reply:
            outgoing.write(reply + b"\n")
            outgoing.flush()


def main(file: str) -> int:
    """Relay stdin and stdout to the broker that `file` names, and return the exit code."""
    try:
        if not answers(url := url_in(file)):
            raise ValueError(f"No broker answers at {file}. Its run has ended: start it again.")
    except ValueError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    relay(url, sys.stdin.buffer, sys.stdout.buffer)
    return 0


def _parts(url: str) -> tuple[int, str]:
    found = re.fullmatch(r"http://127\.0\.0\.1:([0-9]+)/([!-~]*)", url)
    if not (found and 0 < int(found[1]) < 2**16):
        raise ValueError(url)
    return int(found[1]), found[2]


def _too_late(message: bytes) -> bytes:
    try:
        reply = {"jsonrpc": "2.0", "id": json.loads(message)["id"], "error": TURN_OVER}
    except (ValueError, LookupError, TypeError, RecursionError):  # it expects no reply
        return b""
    return json.dumps(reply).encode()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
