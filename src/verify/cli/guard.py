"""`probation guard`."""

import contextlib
import shlex
import threading
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from backtester import Agent, RiskLimits, UsageError
from backtester.agents.guarded import GuardedTools
from backtester.agents.guarded.turns import MEMORY_TOOLS
from backtester.agents.mcp.command import ATTACH_FILE
from backtester.agents.mcp.guard_proxy import (
    Upstream,
    guarded_broker,
    guarded_server,
    reached_at,
    started_by,
)
from backtester.agents.mcp.server import serve
from backtester.agents.tools.spec import Json
from backtester.core.options import Option
from backtester.core.paths import to_path
from verify.certificates.commands import as_certified
from verify.cli.agent_flags import BudgetFlags, CommandFlags, stopped_by_its_failure
from verify.cli.console import CANNOT_JUDGE, FINDING, protocol_output, show_aside, stop, stoppable
from verify.cli.flags import Argument
from verify.cli.input_files import read_limits
from verify.cli.options import LimitsFile, ModelFiles, Params, ProfileName, literal, parsed_params
from verify.cli.serving import serve_http
from verify.gate.approval import Approval, GateError, require_pass


@dataclass(frozen=True)
class GuardFlags:
    """The limits, or a certificate with what the gate needs to approve it."""

    limits: LimitsFile = None
    certificate: Annotated[
        Path | None,
        Option(help="Instead of --limits, use this certificate's, if the gate approves it."),
    ] = None
    strategy: Annotated[
        str | None, Option(help="With --certificate: the certified file.py, or file.py:name.")
    ] = None
    public_key: Annotated[
        Path | None, Option(help="Refuse a certificate that this .pub key did not sign.")
    ] = None
    policy: Annotated[Path | None, Option(help="The gate's thresholds, as a TOML file.")] = None
    record: Annotated[
        Path | None, Option(help="The file that `probation forward --record` wrote.")
    ] = None
    param: Params = None
    model_files: ModelFiles = None

    def approved(self) -> dict[str, Any]:
        """Return the guard's limits, with the shorting and the margin of a certificate."""
        if bool(self.limits) == bool(self.certificate):
            raise UsageError("Give the limits with one of --limits FILE and --certificate FILE.")
        if self.limits:
            if any(value for name, value in vars(self).items() if name != "limits"):
                raise UsageError(
                    "--strategy, --public-key, --policy, --record, --param and --model-file are "
                    "for the gate, which does not run with --limits. Give --certificate."
                )
            return {"limits": read_limits(self.limits)}
        if not (self.certificate and self.strategy):
            raise UsageError(
                "--certificate runs the gate, which needs the certified code. Add --strategy FILE."
            )
        approval = self.approval(self.strategy)
        return {"limits": approval.limits, "shorting": approval.shorting, "margin": approval.margin}

    def approval(self, strategy: object) -> Approval:
        assert self.certificate
        approval = require_pass(
            *(self.certificate, strategy, self.public_key, self.policy),
            params=parsed_params(self.param),
            model_files=self.model_files or (),
            record=self.record,
        )
        if approval.limits == RiskLimits():
            raise UsageError(f"{self.certificate} certifies no limits. Give --limits FILE.")
        if approval.instruments:
            raise UsageError(
                f"{self.certificate} is for futures or perpetuals, and these brokers trade shares. "
                "In Python, use LiveGuard(..., instruments=approval.instruments)."
            )
        return approval


def guard(
    state: Annotated[
        Path, Option(help="The file that keeps the guard's counters, kill switch and log.")
    ],
    profile: ProfileName,
    terms: GuardFlags,
    program: CommandFlags,
    budget: BudgetFlags,
    command: Annotated[
        list[str] | None,
        Argument(help="After --: your broker's stdio MCP server; with --sandbox, the agent."),
    ] = None,
    server: Annotated[
        str | None,
        Option(
            help="With --sandbox: the command of your broker's MCP server, in quotes.",
            metavar="COMMAND",
        ),
    ] = None,
    url: Annotated[
        str | None, Option(help="The URL of your broker's MCP server, instead of a command.")
    ] = None,
    http: Annotated[
        int | None,
        Option(
            help="Serve over HTTP on this loopback port, instead of stdio. 0 picks a free port.",
            metavar="PORT",
        ),
    ] = None,
    allow: Annotated[list[str] | None, Option(help="Another tool to pass on unchecked.")] = None,
    account_number: Annotated[
        str | None, Option(help="For Robinhood: the account, if there are several.")
    ] = None,
    poll: Annotated[
        str, Option(help="How often to read the account between orders; 0 for never.")
    ] = "15s",
    max_price_age: Annotated[
        str, Option(help="Deny new risk if a quote is older than this.")
    ] = "5min",
    timezone: Annotated[str, Option(help="The zone in which a trading day begins.")] = "UTC",
) -> None:
    """Serve your own broker's MCP tools, with every order held to the limits.

    With --sandbox, run one turn of a certified agent's command with those tools.
    """
    with protocol_output() as wire:
        servers = [command] * (not program.sandbox) + [server and _words_of(server)]
        if sum(map(bool, [*servers, url])) != 1:
            first = "--server COMMAND" if program.sandbox else "-- COMMAND"
            raise UsageError(f"Give the broker's server with one of {first} and --url URL.")
        options: Any = {"state": state, "profile": profile, "allow": allow or ()}
        options |= {"max_price_age": literal(max_price_age), "timezone": timezone}
        options["account_number"] = account_number
        every = None if poll == "0" else literal(poll)

        def upstream() -> Any:
            tokens = Path(f"{to_path(state)}.oauth")
            return reached_at(url, tokens) if url else started_by(next(filter(None, servers)))

        refusal = None
        try:
            if program == CommandFlags():
                guarded = partial(GuardedTools, **options, **terms.approved())
                if http is None:
                    with guarded_server(upstream(), guarded, every) as served:
                        serve(served, wire)
                else:
                    with stoppable(), guarded_broker(upstream(), guarded, profile, every) as broker:
                        serve_http(broker, http, threading.Event().wait)
                return
            if http is not None:
                raise UsageError("A sandboxed agent is given its own URLs. Leave out --http.")
            agent, approval = _approved_agent(terms, program, command, budget)
        except GateError as error:
            refusal = error
    if refusal:
        raise stop(str(refusal), CANNOT_JUDGE if refusal.unreadable else FINDING, False)
    with stopped_by_its_failure():
        _take_turn(agent, approval, Upstream(upstream()), every, options)


def _words_of(server: str) -> list[str]:
    try:
        return shlex.split(server)
    except ValueError as error:
        raise UsageError(f"--server is not a command: {error}.") from None


def _approved_agent(
    terms: GuardFlags, program: CommandFlags, words: list[str] | None, budget: BudgetFlags
) -> tuple[Agent, Approval]:
    if not (program.sandbox and words and terms.certificate) or terms.limits or terms.strategy:
        raise UsageError(
            "To run an agent, give --sandbox, its --certificate, and its command after --. The "
            "certificate brings the limits, so leave out --limits and --strategy."
        )
    approval = terms.approval(command := program.build(words, ATTACH_FILE))
    agent = as_certified(approval.certificate.to_dict(), command)
    return replace(agent, **budget.options()), approval


def _take_turn(agent: Agent, approval: Approval, broker: Upstream, poll: Any, options: Any) -> None:
    def call(name: str, arguments: Json) -> Json:
        return broker.result(name, arguments)[0]

    tools = approval.guard(agent, call, **options)
    watching = contextlib.nullcontext() if poll is None else tools.watching(poll)
    with contextlib.closing(broker):
        served = {"get_symbols", *MEMORY_TOOLS, *(schema["name"] for schema in broker.start())}
        used = approval.certificate.to_dict()["inputs"]["agent"]["sandbox"]["tools"]
        if missing := [name for name in used if name not in served]:
            show_aside(f"The agent was certified with tools that this broker lacks: {missing}.")
        with watching:
            tools.take_turn()
