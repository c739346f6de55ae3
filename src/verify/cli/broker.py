"""`probation broker`."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from click.exceptions import Exit

from backtester import Agent, DayPhases, Masks, Model, UsageError
from backtester.agents.agent import edition_for, recorded_at
from backtester.agents.mcp.command import ATTACH_FILE, Command
from backtester.agents.mcp.server import require_sdk, serve, server_of
from backtester.agents.mcp.turns import END_TURN_SCHEMA, INSTRUCTIONS, Turns
from backtester.agents.model import called_elsewhere
from backtester.agents.tools.client import Tools, schemas
from backtester.agents.tools.spec import Json
from backtester.agents.web import relay
from backtester.agents.web.server import ServedBroker
from backtester.core.options import Option
from backtester.core.paths import to_path
from backtester.data.files import ReadOptions
from backtester.settings import Options
from verify.cli.agent_flags import BudgetFlags, CommandFlags, stopped_by_its_failure
from verify.cli.console import (
    CANNOT_JUDGE,
    protocol_output,
    stop,
    working,
)
from verify.cli.flags import Argument, Flags
from verify.cli.input_files import names_in, read_tables
from verify.cli.options import ModelFlags, Prices, ProfileName, for_tables, keywords, parsed_params
from verify.cli.outputs import Outputs, named_files
from verify.cli.serving import serve_http
from verify.common.toml_files import read_text
from verify.report.report import Report
from verify.verification.agent import verify_agent
from verify.verification.request import VerifyOptions

SEED_VARIABLE = "PROBATION_MASK_SEED"
SHOWN = ("--folder", "--prompt", "--model-file")  # any other file that a flag names is private

# An agent's refused orders are always recorded, so there is no --on-reject.
FLAGS = (
    *Options.__annotations__.keys() - {"on_reject"},
    *("initial_cash", "n_trials", "journal", "holdout", "vouch", "model_files"),
)
# Long enough to fail on bad input before serving, and short of a client's patience.
START_SECONDS = 5

Judge = Callable[[Turns | Command], Report]


@dataclass(frozen=True)
class AgentFlags:
    profile: ProfileName = Agent.profile
    every: Annotated[str, Option(help="How often the agent gets a turn: bar, day or week.")] = (
        Agent.every
    )
    research: Annotated[
        str | None,
        Option(help="With intraday bars: the time of the pre-market turn, or none to drop it."),
    ] = None
    window: Annotated[
        list[str] | None,
        Option(
            help="With intraday bars: a period of the day in which the agent may trade.",
            metavar="09:30-10:00",
        ),
    ] = None
    window_minutes: Annotated[
        int | None, Option(help="With intraday bars: the minutes between turns in a --window.")
    ] = None
    cassette: Annotated[
        Path | None, Option(help="Record the run in this file, or resume from it.")
    ] = None
    python: Annotated[bool, Option(help="Give the agent the run_python tool.")] = False
    max_tool_calls: Annotated[int, Option(help="Tool calls allowed in one turn.")] = (
        Agent.max_tool_calls
    )
    model: Annotated[
        str | None, Option(help="The id of the agent's model, for the certificate.")
    ] = None
    sampling: Annotated[
        list[str] | None,
        Option(help="A setting of the model, such as temperature=0.", metavar="NAME=VALUE"),
    ] = None
    prompt: Annotated[
        Path | None,
        Option(help="A file with the agent's prompt. The certificate records its hash."),
    ] = None

    def schemas(self) -> list[Json]:
        recorded = recorded_at(self.cassette and to_path(self.cassette))
        return schemas(edition_for(recorded, self.profile, self.python), "mcp", self.python)

    def build(self, outside: Callable[[Tools], None], masks: Masks | None, **bounds: Any) -> Agent:
        if self.sampling and not self.model:
            raise UsageError("--sampling describes a model. Name it with --model.")
        sampling = parsed_params(self.sampling, "--sampling")
        names = "profile", "every", "cassette", "python", "max_tool_calls"
        return Agent(
            outside,
            model=Model(called_elsewhere, self.model, sampling) if self.model else None,
            prompt=read_text(self.prompt) if self.prompt else None,
            phases=self._phases(),
            masks=masks,
            **bounds,
            **{name: getattr(self, name) for name in names},
        )

    def _phases(self) -> DayPhases | None:
        given: dict[str, Any] = {}
        if self.research:
            given["research"] = None if self.research.lower() == "none" else self.research
        if self.window:
            given["windows"] = [window.split("-") for window in self.window]
        if self.window_minutes is not None:
            given["minutes"] = self.window_minutes
        return DayPhases(**given) if given else None


@dataclass(frozen=True)
class MaskFlags:
    mask: Annotated[bool, Option(help=f"Hide names and dates. The seed is in {SEED_VARIABLE}.")] = (
        False
    )
    mask_seed_file: Annotated[
        Path | None, Option(help="Read the masks' seed from this file instead.")
    ] = None
    mask_dates: Annotated[
        str | None,
        Option(
            help="How to show masked dates: offsets (the default), trading_days, invented or none."
        ),
    ] = None
    names: Annotated[
        Path | None, Option(help="A file of each symbol's other names, to hide too.")
    ] = None
    keep_names: Annotated[bool, Option(help="Mask the dates, but show the real names.")] = False
    rescale: Annotated[bool, Option(help="Hide the level of prices too.")] = False

    def build(self, formats: ReadOptions) -> Masks | None:
        """Return the masks, or None if no flag here was given. Any of them turns the masks on."""
        seed = os.environ.pop(SEED_VARIABLE, "")  # or the agent's command would inherit it
        if not any(vars(self).values()):
            return None
        seed = (read_text(self.mask_seed_file) if self.mask_seed_file else seed).strip()
        if not seed:
            raise UsageError(
                f"Masks need a secret seed. Put it in {SEED_VARIABLE}, or in a file named by "
                "--mask-seed-file. Make one with secrets.token_hex(16), and keep it."
            )
        if self.names and self.keep_names:
            raise UsageError("--names hides names, and --keep-names shows them. Give one.")
        style: Any = (self.mask_dates or "offsets").lower().replace("-", "_")
        names = names_in(self.names, formats) if self.names else not self.keep_names
        dates = None if style == "none" else style
        return Masks(seed, dates=dates, names=names, rescale=self.rescale)


def broker(
    models: ModelFlags,
    prices: Prices,
    agent: AgentFlags,
    budget: BudgetFlags,
    program: CommandFlags,
    masks: MaskFlags,
    options: Annotated[VerifyOptions, Flags(*FLAGS, on_reject="record")],
    outputs: Outputs,
    model_cutoff: Annotated[
        str | None,
        Option(
            help="The last date that the model may know from its training. Only later bars are "
            "judged."
        ),
    ] = None,
    table: Annotated[
        list[str] | None,
        Option(
            help="A table of news or figures, with the column that says when each row became "
            "public.",
            metavar="NAME=FILE:COLUMN",
        ),
    ] = None,
    attach: Annotated[
        Path | None,
        Option(
            help="The file through which the agent finds this broker. Given alone, relay stdio "
            "to the broker that wrote it."
        ),
    ] = None,
    http: Annotated[
        int | None,
        Option(
            help="Serve over HTTP on this loopback port, instead of stdio. 0 picks a free port.",
            metavar="PORT",
        ),
    ] = None,
    command: Annotated[
        list[str] | None, Argument(help="After --: an agent to run once per turn.")
    ] = None,
) -> None:
    """Judge an agent at a simulated broker, served over MCP."""
    if attach and not command:
        if prices.data:
            message = "--attach with --data needs the agent's command, after --."
            raise stop(message, CANNOT_JUDGE, False)
        raise Exit(relay.main(str(attach)))
    as_json = outputs.as_json and bool(command)
    with working(as_json):
        if command and http is not None:
            raise UsageError(
                "A command finds its broker at PROBATION_BROKER_URL. Leave out --http."
            )
        if not command and program != CommandFlags():
            raise UsageError("--sandbox, --folder, --hide and --env need a command, after --.")
        if not command and http is None:
            require_sdk()
        if outputs.as_json and not command:
            raise UsageError("A server's stdout is for MCP alone. Use --out instead of --json.")
        outputs.check()
        terms, formats = keywords(options) | models.options(prices), for_tables(prices.reading)
        terms["tables"] = read_tables(table, formats)
        data, masking = prices.market_data(), masks.build(formats)
        private = [file.absolute() for flag, file in named_files() if flag not in SHOWN]
        outside = command and program.build(command, attach or ATTACH_FILE, private)

    def judge(outside: Turns | Command) -> Report:
        built = agent.build(outside, masking, **budget.options())
        return verify_agent(built, data, model_cutoff=model_cutoff, **terms)

    if outside:
        with stopped_by_its_failure(as_json):
            report = judge(outside)
        outputs.deliver(report)
    raise Exit(_serve_turns(agent, judge, outputs, http))


def _serve_turns(agent: AgentFlags, judge: Judge, outputs: Outputs, port: int | None) -> int:
    turns, code = Turns(), CANNOT_JUDGE

    def run() -> dict[str, Any]:
        """Judge, and write the files before replying: a client may end the server on `done`."""
        nonlocal code
        with working():
            report = judge(turns)
        try:
            outputs.deliver(report)
        except Exit as ending:
            if (code := ending.exit_code) == CANNOT_JUDGE:
                raise
        return {"verdict": str(report.verdict), "certificate_id": report.certificate.id}

    with protocol_output() as wire:
        tools = [*agent.schemas(), END_TURN_SCHEMA]
        turns.start(run)
        with contextlib.closing(turns):
            turns.wait(START_SECONDS)
            if not turns.error and port is None:
                serve(server_of(tools, turns.call, INSTRUCTIONS), wire)
            elif not turns.error and port is not None:
                broker = ServedBroker(agent.profile, tools, turns.call, INSTRUCTIONS)
                serve_http(broker, port, turns.wait_until_over)
    return code
