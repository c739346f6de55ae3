"""The `probation` command. Exit 0: passes. Exit 1: a finding. Exit 2: could not judge."""

import typer

from verify.cli import audit, broker, certificates, check, demo, lint, replay, run, traps, verify

app = typer.Typer(
    help="A trading strategy must pass Probation before it touches real money.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(run.run)
app.command()(verify.verify)
app.command()(certificates.recheck)
app.command()(certificates.keygen)
app.command()(certificates.gate)
app.command()(broker.broker)
app.command()(audit.audit)
app.command()(check.check)
app.command()(check.check_bt)
app.command()(replay.replay)
app.command()(lint.lint)
app.command()(traps.traps)


def main() -> None:
    app(prog_name="probation")
