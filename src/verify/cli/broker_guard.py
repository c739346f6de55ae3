"""`probation guard`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from backtester import RiskLimits, Shorting, UsageError
from backtester.agents.guarded import GuardedTools
from backtester.agents.outside.front import guarded_server, started_by
from backtester.agents.outside.server import serve
from verify.certificates.certificate import Certificate
from verify.certificates.terms import rebuilt
from verify.cli.broker_console import protocol_output
from verify.cli.broker_options import ProfileName
from verify.cli.console import show
from verify.cli.flags import Argument, Option
from verify.cli.options import LimitsFile, literal
from verify.cli.settings_files import read_limits
from verify.report.terminal import text


def guard(
    command: Annotated[list[str], Argument(help="After --: your broker's stdio MCP server.")],
    state: Annotated[Path, Option(help="The file of the counters and the kill switch.")],
    profile: ProfileName,
    limits: LimitsFile = None,
    certificate: Annotated[Path | None, Option(help="Or: the limits certified here.")] = None,
    allow: Annotated[
        list[str] | None, Option(help="Another tool to pass on unchecked; repeat for more.")
    ] = None,
    account_number: Annotated[
        str | None, Option(help="For Robinhood: the account, if there are several.")
    ] = None,
    max_price_age: Annotated[str, Option(help="An older quote denies the order.")] = "5min",
    timezone: Annotated[str, Option(help="The zone in which a trading day begins.")] = "UTC",
) -> None:
    """Serve your own broker's MCP tools, with every order held to the limits."""
    with protocol_output() as wire:
        terms: Any = {"state": state, "profile": profile, "allow": allow or ()}
        terms |= {"max_price_age": literal(max_price_age), "timezone": timezone}
        terms["account_number"] = account_number
        terms["limits"], terms["shorting"] = _limits(limits, certificate)
        with guarded_server(started_by(command), partial(GuardedTools, **terms)) as server:
            serve(server, wire)


def _limits(file: Path | None, certificate: Path | None) -> tuple[RiskLimits, Shorting | None]:
    if file and not certificate:
        return read_limits(file), None
    if file or not certificate:
        raise UsageError("Give the limits with one of --limits FILE and --certificate FILE.")
    certified = Certificate.load(certificate)
    settings = certified.to_dict()["inputs"]["settings"]
    if (limits := rebuilt(settings.get("limits"))) is None:
        raise UsageError(f"{certificate} certifies no limits that can be read. Give --limits FILE.")
    if not certified.verdict.passed:
        show(text(f"Warning: the verdict of {certificate} is {certified.verdict}."))
    return limits, rebuilt(settings.get("shorting"))
