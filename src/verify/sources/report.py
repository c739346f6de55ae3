"""What a check of sources found, and how it shows itself."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import pandas as pd
from rich.console import Group
from rich.table import Table

from backtester import ProbationError
from backtester.display import printable
from verify.certificates.documents import plain
from verify.features.report import COLOURS, Assessment, css, listed
from verify.report.terminal import rendered, text

LEGEND = (
    "The share of each feature's rows that moved when a table was changed. 0 is identical to the "
    "bit, * is declared, ! is a finding and ? could not be checked."
)


class LeakError(ProbationError, AssertionError):
    """A feature reads what it must be blind to."""


@dataclass(frozen=True)
class Finding:
    feature: str
    source: str
    kind: Literal["undeclared", "bypasses_clock", "reads_future"]
    summary: str
    fix: str

    def __str__(self) -> str:
        return f"{self.feature}, {self.kind} ({self.source}): {self.summary}"


@dataclass(frozen=True, repr=False, eq=False)
class SourceReport:
    """`matrix` has the share of each feature's rows that each table moves; NaN if unknown.

    `not_assessed` gives the cause for each feature that cannot be cleared.
    """

    name: str
    findings: list[Finding]
    matrix: pd.DataFrame
    declared: Mapping[str, frozenset[str]]
    not_assessed: Mapping[str, str]
    notes: tuple[str, ...] = ()

    @property
    def status(self) -> Assessment:
        if self.findings:
            return Assessment.DIVERGENCE_OBSERVED
        return Assessment.NOT_ASSESSED if self.not_assessed else Assessment.NO_DIVERGENCE_OBSERVED

    def raise_for_leaks(self) -> None:
        """A feature that was not assessed is no leak, so check `status` as well."""
        if self.findings:
            raise LeakError("\n".join(words for words, _ in self._findings()))

    def to_dict(self) -> dict[str, Any]:
        document = {
            "name": self.name,
            "status": self.status,
            "findings": list(map(asdict, self.findings)),
            "matrix": self.matrix.to_dict("index"),
            "not_assessed": self.not_assessed,
            "notes": self.notes,
        }
        return dict(plain(document))

    def _findings(self) -> Iterator[tuple[str, str]]:
        for finding in self.findings:
            yield from ((str(finding), "red"), (f"Fix: {finding.fix}", "cyan"))

    def _remarks(self) -> Iterator[tuple[str, str]]:
        yield from self._findings()
        for cause in dict.fromkeys(self.not_assessed.values()):
            names = listed([name for name, why in self.not_assessed.items() if why == cause])
            yield f"Not assessed, as {cause}: {names}.", "yellow"
        yield from ((note, "") for note in (*self.notes, LEGEND))

    def _cells(self) -> pd.DataFrame:
        accused = {(finding.feature, finding.source) for finding in self.findings}

        def cell(feature: str, table: Any) -> str:
            share: Any = self.matrix.loc[feature, table]
            shown = "?" if pd.isna(share) else f"{share:.3g}"
            marks = "*" * (table in self.declared.get(feature, ())) + "!" * (
                (feature, table) in accused
            )
            return f"{shown} {marks}".strip()

        rows = [[cell(feature, table) for table in self.matrix] for feature in self.matrix.index]
        return pd.DataFrame(rows, self.matrix.index, self.matrix.columns)

    def __rich__(self) -> Group:
        cells, table = self._cells(), Table("", box=None, pad_edge=False)
        for name in cells:
            table.add_column(text(str(name)))
        for feature, *row in cells.itertuples(name=None):
            table.add_row(text(feature), *(text(cell, "red" * ("!" in cell)) for cell in row))
        headline = text(f"{self.name}: {self.status}", f"bold {COLOURS[self.status]}")
        return Group(headline, "", table, "", *(text(*remark) for remark in self._remarks()))

    def __repr__(self) -> str:
        return rendered(self)

    def _repr_html_(self) -> str:
        def paragraph(words: str, style: str) -> str:
            return f'<p style="{css(style)}">{html.escape(printable(words))}</p>'

        cells = self._cells().rename(index=printable, columns=printable).to_html(border=0)
        headline = paragraph(f"{self.name}: {self.status}", f"bold {COLOURS[self.status]}")
        return headline + cells + "".join(paragraph(*remark) for remark in self._remarks())
