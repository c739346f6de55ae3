"""What `broker` and `guard` share when they run an agent's command."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from backtester import Agent, Command, CommandError
from backtester.core.options import Option
from verify.cli.console import CANNOT_JUDGE, FINDING, stop, stoppable, working
from verify.cli.options import assignment


@dataclass(frozen=True)
class BudgetFlags:
    max_turn_seconds: Annotated[
        float | None, Option(help="Seconds that one turn may take. 0 means no limit.")
    ] = Agent.max_turn_seconds
    max_model_calls: Annotated[int, Option(help="Model calls that a sandboxed agent may make.")] = (
        Agent.max_model_calls
    )
    max_model_tokens: Annotated[
        int | None, Option(help="Model tokens that a sandboxed agent may use.")
    ] = None

    def options(self) -> dict[str, Any]:
        return vars(self) | {"max_turn_seconds": self.max_turn_seconds or None}


@dataclass(frozen=True)
class CommandFlags:
    sandbox: Annotated[
        bool,
        Option(help="Run the agent's command in a sandbox that reaches only its broker and model."),
    ] = False
    folder: Annotated[
        Path | None, Option(help="The agent's own folder; by default, the working one.")
    ] = None
    hide: Annotated[
        list[str] | None, Option(help="A file to leave out of the sandbox.", metavar="PATTERN")
    ] = None
    env: Annotated[
        list[str] | None,
        Option(help="An environment variable for the agent.", metavar="NAME=VALUE"),
    ] = None

    def build(self, words: list[str], attach: Path, private: Iterable[Path] = ()) -> Command:
        return Command(
            words,
            attach=attach,
            sandbox=self.sandbox,
            folder=self.folder or ".",
            hide=[*(self.hide or ()), *(private if self.sandbox else ())],
            env=dict(assignment(text, "--env") for text in self.env or ()),
        )


@contextlib.contextmanager
def stopped_by_its_failure(as_json: bool = False) -> Iterator[None]:
    """Run an agent's command within this block. If it fails, exit with its code."""
    with working(as_json), stoppable():
        try:
            yield
            return
        except CommandError as error:
            failure = error
    is_distinct = FINDING < failure.code < 256  # a fault must not exit as a finding would
    raise stop(str(failure), failure.code if is_distinct else CANNOT_JUDGE, as_json)
