"""`probation ci`, which the GitHub Action runs."""

import contextlib
import json
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import click
from click.exceptions import Exit

from backtester import UsageError
from backtester.core.paths import to_path
from backtester.core.writing import append
from verify.checks.check import checks_in
from verify.cli.commands import app
from verify.cli.console import CANNOT_JUDGE, show_lines, working
from verify.cli.flags import Argument
from verify.cli.settings_file import apply_settings
from verify.fixes.copies import StrategyFiles
from verify.report.findings import LocatedFinding, findings_of
from verify.report.github import annotation, summary

SUPPORTED = ("lint", "verify", "gate")


def ci(
    commands: Annotated[
        list[str], Argument(help='Commands to run, such as "lint .". Each line is one command.')
    ],
) -> None:
    """Run checks in GitHub Actions, with annotations and a summary. Exit as the worst does."""
    with working():
        lines = [line.strip() for each in commands for line in each.split("\n")]
        if not (lines := [line for line in lines if line and not line.startswith("#")]):
            raise UsageError('There is nothing to run. Give a command, such as "lint ."')
    raise Exit(max(map(_run, lines)))


def _run(line: str) -> int:
    try:
        words = _words(line)
        params = _parsed(words)
    except (UsageError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        params, code, document = {}, CANNOT_JUDGE, {"error": message}
    else:
        code, document = _answer(words)
    headline, findings = _outcome(document, params)
    show_lines(map(annotation, findings))
    with _commands_stopped():
        show_lines([f"{line}: {headline}"])
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with working():
            page = summary(f"probation {line}", headline, findings)
            append(Path(path), page.encode(errors="replace"), durably=False)
    return code


def _words(line: str) -> list[str]:
    """Split the line at spaces and quotes. No shell sees it, so nothing in it is expanded."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise UsageError(f"Cannot read the command: {error}. Check its quotes.") from None
    if words[0] not in SUPPORTED:
        raise UsageError(f"A command here starts with one of {', '.join(SUPPORTED)}.")
    return [words[0], "--json", *words[1:]]


def _parsed(words: list[str]) -> Mapping[str, Any]:
    name, command, rest = app.resolve_command(click.Context(app), words)
    with command.make_context(name, list(rest)) as ctx:
        if "settings" in ctx.params:
            apply_settings(ctx)
    if (journal := ctx.params.get("journal")) and not to_path(journal).is_file():
        raise UsageError(
            f"The journal {journal} is not here, and a new one would count a single trial. Bring "
            "it to the job, or check the owner's certificate with `gate` instead."
        )
    return dict(ctx.params)


def _answer(words: list[str]) -> tuple[int, dict[str, Any]]:
    with _commands_stopped():
        command = [sys.executable, "-P", "-m", "verify", *words]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        show_lines(done.stderr.decode(errors="replace").splitlines())
    try:
        return done.returncode, json.loads(done.stdout)
    except ValueError:
        return CANNOT_JUDGE, {"error": f"It gave no answer, and exited with {done.returncode}."}


@contextlib.contextmanager
def _commands_stopped() -> Iterator[None]:
    """Have the runner treat what is printed as text, even if it looks like a workflow command."""
    token = secrets.token_hex(16)
    show_lines([f"::stop-commands::{token}"])
    try:
        yield
    finally:
        show_lines([f"::{token}::"])


def _outcome(
    document: Mapping[str, Any], params: Mapping[str, Any]
) -> tuple[str, list[LocatedFinding]]:
    """Return the headline and the findings of a command's JSON."""
    if "checks" in document:
        files = StrategyFiles.read(params["strategy"], Path.cwd()).by_name()
        return document["headline"], findings_of(checks_in(document), files)
    status = "fail" if params.get("strict") else "warn"
    findings = [
        LocatedFinding(hint.pop("rule"), status, **hint) for hint in document.get("hints", ())
    ]
    refusals = [*document.get("reasons", ()), *document.get("differences", ())]
    findings += [LocatedFinding("refused", "fail", reason) for reason in refusals]
    if "error" in document:
        return "It could not be judged.", [
            *findings,
            LocatedFinding("error", "fail", document["error"]),
        ]
    if "hints" in document:
        return f"Files: {document['files']:,}. Hints: {len(findings):,}.", findings
    return "Refused." if refusals else "Accepted.", findings
