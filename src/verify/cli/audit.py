"""`probation audit`."""

import dataclasses
from pathlib import Path
from typing import Annotated

from click.exceptions import Exit
from rich.console import Console

from backtester.agents.audit import Audit, Finding
from backtester.agents.audit import audit as search
from verify.cli.console import FINDING, show_json, working
from verify.cli.flags import Argument, Option
from verify.cli.options import Json
from verify.report.terminal import text

MOST_SHOWN = 50


def audit(
    files: Annotated[list[Path], Argument(help="JSON, JSON Lines or Parquet files.")],
    names: Annotated[
        Path | None,
        Option(metavar="FILE", help="Symbols and their aliases to look for, as CSV or JSON."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find real codes, names and dates in files that should be masked."""
    with working(as_json):
        result = search(*dict.fromkeys(files), names=names)
    if as_json:
        facts = {"clean": result.clean, "names_checked": names is not None}
        show_json(facts | dataclasses.asdict(result))
    else:
        _show(result, names is not None)
    if not result.clean:
        raise Exit(FINDING)


def _show(result: Audit, names_checked: bool) -> None:
    console = Console(highlight=False, soft_wrap=True)
    _list(console, "Findings", result.findings, "red")
    _list(console, "Ambiguous, and not counted", result.ambiguous, "yellow")
    if result.clean:
        console.print(
            text("Clean. This covers spellings only: a model may still recognise a firm.")
        )
    if not names_checked:
        console.print(text("Tickers and aliases were not checked: list them in --names FILE."))


def _list(console: Console, title: str, findings: tuple[Finding, ...], colour: str) -> None:
    if findings:
        console.print(text(f"{title}: {len(findings):,}", f"bold {colour}"))
    for found in findings[:MOST_SHOWN]:
        console.print(text(f"  {found.file}, {found.where}: {found.kind} {found.text!r}"))
    if len(findings) > MOST_SHOWN:
        console.print(text(f"  and {len(findings) - MOST_SHOWN:,} more, which --json lists."))
