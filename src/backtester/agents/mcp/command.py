"""An unchanged agent program, run once per turn.

The turn's broker is served on loopback. The program finds its URL in the environment, or starts a
relay that reads the URL from the attach file, which only the user can read.
"""

import atexit
import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from backtester.agents.mcp.server import refusal
from backtester.agents.mcp.turns import answer_of
from backtester.agents.session import ExternalAgent
from backtester.agents.tools.client import Tools, TurnOver
from backtester.agents.tools.spec import Json
from backtester.agents.web import relay
from backtester.agents.web.routes import BROKER_URL, ROUTES
from backtester.agents.web.server import (
    HOST,
    Answer,
    HttpReply,
    HttpRequest,
    Route,
    ServedBroker,
    Site,
)
from backtester.core.errors import ProbationError, UsageError, UsageTypeError
from backtester.core.paths import FilePath, to_path
from backtester.core.writing import PRIVATE, write_atomically

ATTACH_FILE = Path("probation.attach")
RESUME = "Mend the cause and run again: with a cassette, the run resumes at this turn."
POLL_SECONDS = 0.01
CLEARING_SECONDS = 5
TURN_OVER = refusal("turn_over", "The broker has ended this turn. Exit now.")
BROKER_FAILED = refusal("broker_failed", "The broker gave no answer. The call may have been made.")


Start: TypeAlias = Callable[[Site], AbstractContextManager["subprocess.Popen[bytes]"]]


class CommandError(ProbationError):
    """The agent's command failed. `code` is its exit code, or minus the signal that killed it."""

    def __init__(self, name: str, code: int, turn: int, advice: str = RESUME) -> None:
        how = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
        super().__init__(f"In turn {turn}, `{name}` {how}. {advice}")
        self.code, self.turn = code, turn


class Command(ExternalAgent):
    """An agent that is a separate program, run once per turn. The turn ends when it exits.

    The program reaches its tools over MCP: at the URL in `PROBATION_BROKER_URL`, or by starting
    `probation broker --attach FILE` as a server. If it exits with an error, the run stops with
    `CommandError`. See docs/guides/mcp.md and docs/guides/sandbox.md.

    Args:
        arguments: The program and its arguments, as a list. No shell reads them.
        attach: That FILE. During each turn it holds the simulated broker's URL.
        sandbox: Whether to run it under bubblewrap, where it can reach only the broker and its
            model. Only then can it pass.
        folder: The agent's own folder, in which it starts. In the sandbox it sees no other.
        hide: Files, folders or patterns such as "*.png" to leave out of the sandbox.
        env: Environment variables for it. In the sandbox it inherits none of yours.

    Raises:
        UsageError: If `arguments` is not a list of strings or paths, `env` is not a dict of
            strings, or the sandbox is asked for on a system that has none.

    Example:
        >>> from backtester import Agent, Command
        >>> agent = Agent(Command(["python", "my agent.py"]), every="week")
        >>> agent.decide.name
        "python 'my agent.py'"
    """

    def __init__(
        self,
        arguments: Sequence[FilePath],
        *,
        attach: FilePath = ATTACH_FILE,
        sandbox: bool = False,
        folder: FilePath = ".",
        hide: Iterable[FilePath] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        is_list = isinstance(arguments, list | tuple) and arguments
        if not is_list or not all(isinstance(part, str | os.PathLike) for part in arguments):
            raise UsageTypeError(
                'A command is a list of a program and its arguments, such as ["python", '
                f'"agent.py"], not {arguments!r}. No shell reads it.'
            )
        is_text = isinstance(env, Mapping) and all(type(x) is str for x in (*env, *env.values()))
        if env is not None and not (is_text and all(map(str.isidentifier, env))):
            raise UsageTypeError('env must be a dict of names and texts, such as {"MODE": "once"}.')
        if sandbox and sys.platform != "linux":
            raise UsageError(
                "The sandbox needs bubblewrap, which runs only on Linux. Run Probation in a "
                "container, as docs/guides/sandbox.md shows."
            )
        patterns = [hide] if isinstance(hide, str | os.PathLike) else hide
        self.hide = [str(to_path(each)) for each in patterns]
        if self.hide and not sandbox:
            raise UsageError("Only the sandbox can hide files. Add sandbox=True (--sandbox).")
        self.arguments = [os.fspath(part) for part in arguments]
        self.attach, self.folder = to_path(attach).absolute(), to_path(folder).absolute()
        self.sandbox, self.env = bool(sandbox), dict(env or {})
        self.name = shlex.join(self.arguments)

    def __call__(self, tools: Tools) -> None:
        if self.sandbox:
            raise UsageError("Give a sandboxed Command to Agent itself, not wrapped in a function.")
        # The token is new each turn, so a process left over from one cannot act in the next.
        if code := take_turn(tools, self._started):
            raise CommandError(self.name, code, tools.turn)

    @contextlib.contextmanager
    def _started(self, site: Site) -> Iterator["subprocess.Popen[bytes]"]:
        listener = socket.create_server((HOST, 0))
        variables = site.variables(listener.getsockname()[1])
        with (
            site.serving(listener),
            _attached(self.attach, variables[BROKER_URL]),
            running(self.arguments, os.environ | self.env | variables, cwd=self.folder) as process,
        ):
            yield process


def take_turn(
    tools: Tools, start: Start, routes: Iterable[Route] = (), token: str | None = None
) -> int:
    """Serve a turn's tools and `routes` to the program that `start` runs. Return its exit code.

    If a call raises TurnOver, the program is killed and the code is 0.
    """
    over, cleared = threading.Event(), threading.Event()

    def call(name: str, arguments: Json) -> Answer:
        try:
            return answer_of(tools, name, arguments)
        except TurnOver:  # out of calls, or the engine has failed
            over.set()
            return TURN_OVER
        except Exception as error:  # only a live broker raises one
            print(f"The broker failed on {name}: {error!r}", file=sys.stderr)
            return BROKER_FAILED

    def ending(route: Route) -> Route:
        def handle(request: HttpRequest, broker: ServedBroker) -> HttpReply:
            try:
                return route.handle(request, broker)
            except TurnOver:
                over.set()
                return HttpReply(403, TURN_OVER.result)

        return replace(route, handle=handle)

    def at_exit() -> None:
        """Stop the command at exit, since Ctrl-C reaches neither it nor this thread."""
        over.set()
        cleared.wait(CLEARING_SECONDS)

    broker = ServedBroker(tools.profile, tools.schemas("mcp"), call)
    atexit.register(at_exit)
    try:
        with start(Site(broker, [*map(ending, routes), *ROUTES], token)) as process:
            # Wait in short steps, so that the run can interrupt this thread when time is up.
            while process.poll() is None and not over.is_set():
                time.sleep(POLL_SECONDS)
            return 0 if over.is_set() else process.returncode
    finally:
        cleared.set()
        atexit.unregister(at_exit)


@contextlib.contextmanager
def running(
    arguments: list[str], variables: Mapping[str, str], **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start the program. When the block ends, kill it and every process that it started."""
    try:
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, env=variables, start_new_session=True, **options
        )
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot start {arguments[0]!r}: {getattr(error, 'strerror', error)}. Give the program "
            "and its arguments as separate words."
        ) from None
    try:
        yield process
    finally:
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)
            else:
                process.kill()
        process.wait()


@contextlib.contextmanager
def _attached(file: Path, url: str) -> Iterator[None]:
    """Keep `url` in the attach file within this block. One left by a killed run is replaced."""
    if file.exists():
        try:
            is_in_use = relay.answers(relay.url_in(str(file)))
        except ValueError as error:
            raise UsageError(str(error)) from None
        if is_in_use:
            raise UsageError(f"Another run is using {file}. Give each run its own attach file.")
        file.unlink(missing_ok=True)
    content = json.dumps({"format": relay.FORMAT, "url": url})
    write_atomically(file, content, PRIVATE, overwrite=False)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)
