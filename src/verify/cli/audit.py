"""`probation audit`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from click.exceptions import Exit
from rich.text import Text

from backtester.agents.audit import Audit, AuditFinding
from backtester.agents.audit import audit as search
from backtester.core.options import Option
from verify.cli.console import FINDING, show, show_json, working
from verify.cli.flags import Argument
from verify.cli.options import Json
from verify.report.terminal import text

MOST_SHOWN = 50


def audit(
    files: Annotated[list[Path], Argument(help="JSON, JSON Lines, Parquet or Feather files.")],
    names: Annotated[
        Path | None,
        Option(metavar="FILE", help="Symbols and their aliases to look for, as a table or JSON."),
    ] = None,
    encoding: Annotated[str | None, Option(help="The encoding of --names, such as cp1252.")] = None,
    as_json: Json = False,
) -> None:
    """Find real tickers, names and dates in files that should be masked."""
    with working(as_json):
        result = search(*dict.fromkeys(files), names=names, encoding=encoding)
    if as_json:
        facts = {"clean": result.clean, "names_checked": names is not None}
        show_json(facts | dataclasses.asdict(result))
    else:
        show(*_lines(result, names is not None), wrap=False)
    if not result.clean:
        raise Exit(FINDING)


def _lines(result: Audit, names_checked: bool) -> Iterator[Text]:
    yield from _listed("Findings", result.findings, "red")
    yield from _listed("Ambiguous, and not counted", result.ambiguous, "yellow")
    yield from (text(f"In the file of names: {note}") for note in result.notes)
    if result.clean:
        yield text("Clean. This covers spellings only: a model may still recognise a firm.")
    if not names_checked:
        yield text("Tickers and aliases were not checked: list them in --names FILE.")


def _listed(title: str, findings: tuple[AuditFinding, ...], colour: str) -> Iterator[Text]:
    if findings:
        yield text(f"{title}: {len(findings):,}", f"bold {colour}")
    for found in findings[:MOST_SHOWN]:
        yield text(f"  {found.file}, {found.where}: {found.kind} {found.text!r}")
    if len(findings) > MOST_SHOWN:
        yield text(f"  and {len(findings) - MOST_SHOWN:,} more, which --json lists.")
