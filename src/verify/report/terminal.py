"""A Report or a Result in the terminal. Users' text goes through Text, never through markup."""

import io
import re
from collections.abc import Iterable

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from backtester import Result
from backtester.display import comparison
from verify.checks.check import Check, Status, Verdict
from verify.report.report import Report

COLOURS = {Status.PASS: "green", Status.WARN: "yellow", Status.FAIL: "red", Status.SKIP: "dim"}
VERDICT_COLOURS = {Verdict.REJECT: "red", Verdict.NEEDS_MORE_EVIDENCE: "yellow"}
WORST_FIRST = (Status.FAIL, Status.WARN, Status.SKIP, Status.PASS)
CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def text(words: str, style: str = "") -> Text:
    return Text(CONTROL_CHARACTERS.sub(" ", words), style)


def headline(report: Report) -> Text:
    return text(report.headline, f"bold {VERDICT_COLOURS.get(report.verdict, 'green')}")


def checks_table(checks: Iterable[Check]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for check in sorted(checks, key=lambda check: WORST_FIRST.index(check.status)):
        body = text(check.summary) + text(f"\nFix: {check.fix}" if check.fix else "", "cyan")
        table.add_row(text(check.status, COLOURS[check.status]), text(check.id), body)
    return table


def metrics_table(result: Result) -> Table:
    figures = comparison(result.metrics, result.baseline.metrics)
    table = Table("", box=None, pad_edge=False)
    for column in figures.columns:
        table.add_column(column, justify="right")
    for row in figures.itertuples():
        table.add_row(*row)
    return table


def result_view(result: Result) -> Group:
    return Group(metrics_table(result), *map(text, result.notes))


def report_view(report: Report) -> Group:
    parts: list[RenderableType] = [text(report.name, "bold"), headline(report), ""]
    parts += [checks_table(report.checks), ""]
    if report.result is not None:
        if report.check("causality").status is Status.FAIL:
            parts.append(text("These figures include the look-ahead:", "red"))
        parts += [metrics_table(report.result), *map(text, report.result.assumptions), ""]
    return Group(*parts, text(f"Certificate {report.certificate.id}"))


def as_text(report: Report) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=100, force_jupyter=False, color_system=None).print(
        report_view(report)
    )
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
