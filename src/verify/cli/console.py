"""What every command does with its output and its errors."""

import contextlib
import errno
import os
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import IO, Any, NoReturn

from click.exceptions import Exit
from rich.console import Console, RenderableType

from backtester import ProbationError
from verify.identity.documents import to_json
from verify.report.terminal import text

FINDING, CANNOT_JUDGE = 1, 2


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise the error. rich would exit 1, which means a finding."""
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def show(*parts: RenderableType, wrap: bool = True) -> None:
    console = _Console(highlight=False, emoji=False, soft_wrap=not wrap)
    with _printing():
        for part in parts:
            console.print(part)


def show_aside(message: str) -> None:
    """Print a message on stderr."""
    with contextlib.suppress(OSError):
        _Console(stderr=True).print(text(message), soft_wrap=True)


def show_json(document: Any) -> None:
    with _printing():
        sys.stdout.write(to_json(document))


def answer(
    as_json: bool, document: Any, *parts: RenderableType, code: int = 0, wrap: bool = True
) -> NoReturn:
    """End a command: print `document` for --json or else `parts`, and exit with `code`."""
    show_json(document) if as_json else show(*parts, wrap=wrap)
    raise Exit(code)


def show_lines(lines: Iterable[str]) -> None:
    with _printing():
        sys.stdout.writelines(f"{line}\n" for line in lines)


@contextlib.contextmanager
def _printing() -> Iterator[None]:
    """Exit 2 on a full disk or a closed pipe, since 1 would mean a finding."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        raise stop(f"Cannot write the output: {error.strerror}.", CANNOT_JUDGE, False) from None


def stop(message: str, code: int, as_json: bool) -> Exit:
    if as_json:
        show_json({"error": message})
    show_aside(f"Error: {message}")
    return Exit(code)


@contextlib.contextmanager
def working(as_json: bool = False) -> Iterator[None]:
    """Do the work with stdout sent to stderr. Any error exits 2, since 1 means a finding."""
    try:
        with _stdout_to_stderr():
            yield
    except ProbationError as error:
        raise stop(str(error), CANNOT_JUDGE, as_json) from None
    except Exception as error:
        traceback.print_exc()
        raise stop(f"Probation itself failed: {error!r}", CANNOT_JUDGE, as_json) from None


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect the file descriptor too, since compiled code and child processes write to it."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextlib.contextmanager
def protocol_output() -> Iterator[IO[str]]:
    """Yield the real stdout for MCP messages, and send everything else to stderr."""
    wire = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    # Unwinding from Ctrl-C would wait for the next line of stdin. A kill loses nothing.
    interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with working():
            yield wire
    finally:
        signal.signal(signal.SIGINT, interrupt)
        with contextlib.suppress(OSError):  # the client has gone
            wire.close()


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Handle SIGTERM and SIGHUP as Ctrl-C is handled, so that child processes are ended too."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    heeded = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in heeded:
        signal.signal(number, lambda received, frame: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)
