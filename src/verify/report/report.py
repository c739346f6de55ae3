"""The outcome of a verification."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from backtester import Result
from verify.certificates.certificate import Certificate
from verify.certificates.documents import write_atomically
from verify.checks.check import Check, Status, Verdict, verdict_of

if TYPE_CHECKING:
    from verify.case import Case

# What the verdict means, by the check that decided it.
REASONS = {
    ("completion", Status.FAIL): "it does not run to the end",
    ("determinism", Status.FAIL): "it decides differently each time it runs",
    ("causality", Status.FAIL): "it looks ahead, so its results could not have been earned",
    (
        "outside_data",
        Status.FAIL,
    ): "it reads data from outside the table, which may hold the future",
    ("accuracy", Status.FAIL): "it is right too often for its inputs to be free of the future",
    ("net_profit", Status.FAIL): "it makes no money after costs",
    ("selection", Status.FAIL): "it shows no edge that luck could not explain",
    ("holdout", Status.FAIL): "it makes no money in the window that was held out",
    ("claims", Status.FAIL): "it does worse than was claimed",
    ("determinism", Status.SKIP): "it could not be run again, so look-ahead is unchecked",
    ("causality", Status.SKIP): "look-ahead could not be checked",
    ("net_profit", Status.SKIP): "it never traded",
}


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """`result` is None if the strategy did not finish a run.

    For a leak, `reproducer` is two small tables that agree up to a bar on which it decides
    differently. `search` has a row for each variant of a grid, or each fold of a walk-forward.
    """

    name: str
    checks: tuple[Check, ...]
    result: Result | None
    params: Mapping[str, Any]
    certificate: Certificate
    reproducer: tuple[pd.DataFrame, pd.DataFrame] | None = None
    search: pd.DataFrame | None = None
    case: "Case | None" = None

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.checks)

    def check(self, id: str) -> Check:
        for check in self.checks:
            if check.id == id:
                return check
        raise KeyError(f"No check {id!r}. There are: {', '.join(c.id for c in self.checks)}.")

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        if self.verdict.passed:
            reason = "no look-ahead was found, and its profit after costs is unlikely to be luck"
        else:
            decisive = next(check for check in self.checks if check.ceiling is self.verdict)
            fallback = f"it did not pass the {decisive.id} check"
            reason = REASONS.get((decisive.id, decisive.status), fallback)
            if self.check("causality").status is Status.PASS and decisive.category != "lookahead":
                reason = f"no look-ahead was found, but {reason}"
        return f"{self.verdict}: {reason}."

    def to_dict(self) -> dict[str, Any]:
        """As `probation verify --json` prints it."""
        return {"headline": self.headline, **self.certificate.to_dict()}

    def save(self, folder: str | Path) -> None:
        """Keep the certificate, the bars and the page in a folder, for `probation recheck`."""
        from verify.report.saving import save

        save(self, folder)

    def to_html(self, path: str | Path | None = None) -> str:
        """The report as one page with no scripts, which is also written to `path` if given."""
        from verify.report.page import page

        html = page(self)
        if path is not None:
            write_atomically(path, html)
        return html

    def __repr__(self) -> str:
        from verify.report.terminal import as_text

        return as_text(self)
