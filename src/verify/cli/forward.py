"""`probation forward`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from backtester import UsageError
from backtester.agents.mcp.command import ATTACH_FILE, Command
from backtester.core.options import Option
from verify.certificates.certificate import document_of
from verify.certificates.terms import reading_of
from verify.cli.agent_flags import BudgetFlags
from verify.cli.broker import AgentFlags, MaskFlags
from verify.cli.certificates import CertificateFile
from verify.cli.console import FINDING, answer, stoppable, working
from verify.cli.flags import Argument, Flags
from verify.cli.input_files import actions_in, read_instruments, read_tables
from verify.cli.options import (
    RUN_TIMEOUT,
    ActionsFile,
    InstrumentsFile,
    Json,
    Prices,
    for_tables,
    keywords,
)
from verify.cli.outputs import require_writable
from verify.forward.serve import verify_forward
from verify.subjects.options import WorkerOptions

Hours = Annotated[
    str | None,
    Option(help='The market hours of daily bars, such as "09:30-16:00 America/New_York".'),
]


@dataclass(frozen=True)
class LatestInputs:
    """The latest bars and tables, and where the code runs."""

    prices: Prices
    workers: Annotated[WorkerOptions, Flags(timeout=RUN_TIMEOUT)]
    actions: ActionsFile = None
    instruments: InstrumentsFile = None
    table: Annotated[
        list[str] | None,
        Option(
            help="A table of news or figures, with the column that says when each row became "
            "public.",
            metavar="NAME=FILE:COLUMN",
        ),
    ] = None

    def options(self, certificate: Path) -> dict[str, Any]:
        formats = for_tables(reading_of(document_of(certificate), self.prices.reading))
        return {
            **keywords(self.workers),
            **keywords(self.prices.reading),
            "actions": actions_in(self.actions, formats) if self.actions else None,
            "instruments": self.instruments and read_instruments(self.instruments, formats),
            "tables": read_tables(self.table, formats) or None,
        }


def forward(
    certificate: CertificateFile,
    inputs: LatestInputs,
    agent: AgentFlags,
    budget: BudgetFlags,
    masks: MaskFlags,
    strategy: Annotated[
        list[str] | None, Argument(help="file.py or file.py:name; or after --, an agent's command.")
    ] = None,
    record: Annotated[
        Path | None,
        Option(help="Keep the decisions in this file, instead of ~/.probation/forward."),
    ] = None,
    sign: Annotated[Path | None, Option(help="Sign each entry with this private key.")] = None,
    hours: Hours = None,
    now: Annotated[
        str | None,
        Option(help="Rehearse as if it were this time. By default the gate refuses a rehearsal."),
    ] = None,
    real_jumps: Annotated[
        bool, Option(help="Accept a price jump that looks like a split as a real move.")
    ] = False,
    attach: Annotated[
        Path, Option(help="The file through which an agent's command finds its broker.")
    ] = ATTACH_FILE,
    as_json: Json = False,
) -> None:
    """Record and test certified code's decisions on new bars. Exit 1 once it has failed."""
    with working(as_json), stoppable():
        require_writable(record)
        if not strategy or inputs.prices.data is None:
            raise UsageError("Give the certified strategy, and the latest bars with --data FILE.")
        code: object = strategy[0]
        if terms := document_of(certificate)["inputs"].get("agent"):
            masking = masks.build(for_tables(inputs.prices.reading))
            command = Command(strategy, attach=attach, env=terms.get("sandbox", {}).get("env"))
            code = agent.build(command, masking, **budget.options())
        elif len(strategy) > 1:
            raise UsageError("This certificate is not an agent's. Give one file, not a command.")
        given = {
            "record": record,
            "sign": sign,
            "hours": hours,
            "now": now,
            "real_jumps": real_jumps,
        }
        options: Any = given | inputs.options(certificate)
        report = verify_forward(certificate, code, inputs.prices.data, **options)
    answer(as_json, report.to_dict(), report, code=FINDING if report.status == "failed" else 0)
