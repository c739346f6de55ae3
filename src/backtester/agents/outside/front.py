"""The user's own MCP server, behind the live guard."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from backtester.agents.guarded import GuardedTools
from backtester.agents.outside.server import Answer, require_sdk, server_of
from backtester.agents.tool import Json
from backtester.errors import UsageError

if TYPE_CHECKING:
    from mcp.server import Server
    from mcp.types import CallToolResult

ANSWER_SECONDS = 120


def started_by(arguments: Sequence[str]) -> Any:
    """It gets our whole environment, which holds its keys."""
    require_sdk()
    from mcp import StdioServerParameters
    from mcp.client.stdio import stdio_client

    program, *rest = arguments
    given = StdioServerParameters(command=program, args=rest, env=dict(os.environ))
    return stdio_client(given, sys.stderr)


@contextlib.contextmanager
def guarded_server(
    upstream: Any, guard: Callable[[Callable[[str, Json], Json]], GuardedTools]
) -> Iterator["Server[Any]"]:
    """`upstream` is anything that the SDK's client connects to. Only its tools are passed on."""
    from anyio.from_thread import start_blocking_portal
    from mcp import Client

    answers: list[tuple[Json, CallToolResult]] = []

    def forward(name: str, arguments: Json) -> Json:
        answer = portal.call(client.call_tool, name, arguments)
        answers.append((_result_of(answer), answer))
        return answers[-1][0]

    def call(name: str, arguments: Json) -> "Answer | CallToolResult":
        """What the server said goes back as it came."""
        answers.clear()
        result = tools.call(name, arguments)
        untouched = (answer for given, answer in answers if given is result)
        return next(untouched, None) or Answer(result, tools.is_error(result))

    tools = guard(forward)
    # Closed apart from any error, which the SDK would wrap in groups.
    with contextlib.closing(contextlib.ExitStack()) as stack:
        portal = stack.enter_context(start_blocking_portal())
        try:
            connecting = Client(upstream, read_timeout_seconds=ANSWER_SECONDS)
            client = stack.enter_context(portal.wrap_async_context_manager(connecting))
            schemas = portal.call(_schemas_of, client)
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            raise UsageError(
                f"The MCP server did not start: {cause}. Try its command by itself."
            ) from None
        permitted = [schema for schema in schemas if tools.permits(schema["name"])]
        yield server_of(permitted, call, client.instructions)


async def _schemas_of(client: Any) -> list[Json]:
    pages = [await client.list_tools()]
    while cursor := pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=cursor))
    return [
        tool.model_dump(by_alias=True, exclude_none=True) for page in pages for tool in page.tools
    ]


def _result_of(answer: "CallToolResult") -> Json:
    """Older servers give their JSON as text alone."""
    text = "".join(part.text for part in answer.content if part.type == "text")
    try:
        result = json.loads(text)
    except (ValueError, RecursionError):
        result = answer.structured_content
    if isinstance(result, dict):
        return result
    return {"error": {"message": text}} if answer.is_error else {"text": text}
