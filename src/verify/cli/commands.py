"""The list of commands. Only the one that is called is imported."""

import ast
import importlib
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from backtester.lazy import parsed

# The module of each. Its function has the command's name, and its docstring is the help.
COMMANDS = {
    "demo": "demo",
    "run": "run",
    "verify": "verify",
    "recheck": "certificates",
    "keygen": "certificates",
    "gate": "certificates",
    "broker": "broker",
    "guard": "broker_guard",
    "audit": "audit",
    "check": "check",
    "check-bt": "check",
    "replay": "replay",
    "fingerprint": "fingerprint",
    "lint": "lint",
    "traps": "traps",
}
PLAIN: Any = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}


class _Commands(TyperGroup):
    """Holds a bare name for each command until it is listed or called."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = {name: TyperCommand(name) for name in COMMANDS}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for name, command in self.commands.items():
            module, function = _home(name)
            definitions = (n for n in parsed(module).body if isinstance(n, ast.FunctionDef))
            command.help = ast.get_docstring(next(n for n in definitions if n.name == function))
        super().format_commands(ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            module, function = _home(name)
            alone = typer.Typer(**PLAIN)
            alone.command(name)(getattr(importlib.import_module(module), function))
            self.commands[name] = typer.main.get_command(alone)
        return super().resolve_command(ctx, args)


def _home(name: str) -> tuple[str, str]:
    return f"verify.cli.{COMMANDS[name]}", name.replace("-", "_")


app = typer.Typer(cls=_Commands, no_args_is_help=True, **PLAIN)


@app.callback()
def probation() -> None:
    """A trading strategy must pass Probation before it touches real money."""
