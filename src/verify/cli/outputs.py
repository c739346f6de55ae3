"""Where a verdict goes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from click.exceptions import Exit

from backtester import UsageError
from backtester.paths import to_path
from verify.certificates.signing import load_key
from verify.cli.console import FINDING, show, show_json, working
from verify.cli.flags import Option
from verify.cli.options import Json
from verify.report.report import Report
from verify.report.terminal import report_view


@dataclass(frozen=True)
class Outputs:
    out: Annotated[Path | None, Option(help="Save the certificate here.")] = None
    html: Annotated[Path | None, Option(help="Save the report here, as one page.")] = None
    save: Annotated[Path | None, Option(help="Save both in this folder, with the bars.")] = None
    sign: Annotated[Path | None, Option(help="Sign the certificate with this private key.")] = None
    verbose: Annotated[bool, Option(help="Show every check.")] = False
    as_json: Json = False

    def check(self) -> None:
        require_writable(self.out, self.html)
        if self.sign:
            load_key(self.sign, "private")
            if not (self.out or self.save or self.as_json):
                raise UsageError("--sign needs somewhere to put the certificate. Add --out.")

    def deliver(self, report: Report) -> None:
        """Ends the command, as a finding unless the verdict passes."""
        if not self.as_json:
            show(report_view(report, self.verbose))
        with working(self.as_json):
            if self.sign:
                report = replace(report, certificate=report.certificate.signed(self.sign))
            if self.out:
                report.certificate.save(self.out)
            if self.html:
                report.to_html(self.html)
            if self.save:
                report.save(self.save)
        if self.as_json:
            show_json(report.to_dict())
        raise Exit(0 if report.verdict.passed else FINDING)


def require_writable(*files: Path | None) -> None:
    """Before the work, which may be long."""
    for file in map(to_path, filter(None, files)):
        if not file.parent.is_dir():
            raise UsageError(f"Cannot write {file}: there is no such folder. Create it first.")
        if file.is_dir():
            raise UsageError(f"Cannot write {file}: it is a folder. Name a file.")
