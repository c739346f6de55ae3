"""The list of commands. Only the one that is called is imported, so `--help` needs no pandas."""

import importlib
from typing import Any

import click

from verify.cli.flags import FunctionCommand

# Each command's module, and its line in `probation --help`. The module has a function of the
# command's name, whose docstring begins with the same words and is the command's own help.
COMMANDS = {
    "demo": ("demo", "Judge three strategies on invented prices."),
    "run": ("verify", "Backtest a strategy beside buy-and-hold, without judging it."),
    "verify": ("verify", "Judge a strategy for look-ahead, costs and luck."),
    "fix": ("fix", "Offer a tested edit that removes look-ahead."),
    "mcp": ("mcp", "Serve the verifier to a coding agent over MCP."),
    "init": ("init", "Set a project up for coding agents and CI."),
    "ci": ("ci", "Run checks in GitHub Actions, with annotations."),
    "recheck": ("certificates", "Repeat a certificate's verification, and name what differs."),
    "keygen": ("certificates", "Make a key pair for signing certificates."),
    "gate": ("certificates", "Say whether certified code may trade."),
    "forward": ("forward", "Record and test certified code's decisions on new bars."),
    "monitor": ("monitor", "Check a live account against its certificate."),
    "broker": ("broker", "Judge an agent at a simulated broker, served over MCP."),
    "guard": ("guard", "Serve your own broker's MCP tools, within risk limits."),
    "guard-status": ("guard_state", "Show a guard's kill switch and last reading."),
    "guard-kill": ("guard_state", "Trip a guard's kill switch, so that only exits pass."),
    "guard-reset": ("guard_state", "Clear a guard's kill switch, or replace a lost state."),
    "guard-log": ("guard_state", "Print a guard's readings and decisions."),
    "audit": ("audit", "Find real tickers, names and dates in masked files."),
    "check": ("check", "Check a feature function for look-ahead."),
    "check-bt": ("check", "Check a backtesting.py strategy for look-ahead."),
    "replay": ("check", "Rerun a check that --out saved."),
    "fingerprint": ("fingerprint", "Measure what misdated filings and survivorship do."),
    "lint": ("lint", "Point at lines that may read the future."),
    "traps": ("traps", "Test the verifier on lying and honest strategies."),
}
INTERRUPTED = 130


class _Commands(click.Group):
    """Holds only a name and a summary for each command until it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            home, summary = COMMANDS[name]
            module = importlib.import_module(f"verify.cli.{home}")
            command = FunctionCommand(name, getattr(module, name.replace("-", "_")))
            command.short_help = summary
            self.add_command(command)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which means a finding
            ctx.exit(INTERRUPTED)


app = _Commands(
    "probation",
    [click.Command(name, short_help=summary) for name, (_, summary) in COMMANDS.items()],
    help="A trading strategy must pass Probation before it touches real money.",
)
click.version_option(package_name="probation", message="%(prog)s %(version)s")(app)
