"""The flags that say where a report and its certificate go."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from os.path import realpath
from pathlib import Path
from typing import Annotated

import click
from click.exceptions import Exit

from backtester import UsageError
from backtester.core.options import Option
from backtester.core.paths import to_path
from verify.certificates.signing import load_key
from verify.cli.console import FINDING, show, show_aside, show_json, working
from verify.cli.options import Json
from verify.report.report import Report
from verify.report.terminal import report_view


@dataclass(frozen=True)
class Outputs:
    out: Annotated[Path | None, Option(help="Save the certificate in this JSON file.")] = None
    html: Annotated[Path | None, Option(help="Save the report here, as one HTML page.")] = None
    save: Annotated[
        Path | None, Option(help="Save the certificate, the report and the bars in this folder.")
    ] = None
    sign: Annotated[Path | None, Option(help="Sign the certificate with this private key.")] = None
    verbose: Annotated[bool, Option(help="Show every check.")] = False
    as_json: Json = False

    def check(self) -> None:
        require_writable(self.out, self.html)
        if self.save:
            from verify.report.saving import require_replaceable  # others start sooner without

            require_replaceable(to_path(self.save))
            _require_named_once(to_path(self.save))
        if self.sign:
            load_key(self.sign, "private")
            if not (self.out or self.save or self.as_json):
                raise UsageError("--sign needs somewhere to put the certificate. Add --out.")

    def deliver(self, report: Report) -> None:
        """Print and save the report, then exit: 0 if the verdict passes, and 1 if not."""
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
        elif saved := [str(path) for path in (self.out, self.html, self.save) if path]:
            signed = f" The certificate is signed with {self.sign}." * bool(self.sign)
            show_aside(f"Saved {', '.join(saved)}.{signed}")
        raise Exit(0 if report.verdict.passed else FINDING)


def require_writable(*files: Path | None) -> None:
    """Check the output paths before the work starts, since it may take long."""
    for file in map(to_path, filter(None, files)):
        if not file.parent.is_dir():
            raise UsageError(f"Cannot write {file}: there is no such folder. Create it first.")
        if file.is_dir():
            raise UsageError(f"Cannot write {file}: it is a folder. Name a file.")
        _require_named_once(file)


def _require_named_once(file: Path) -> None:
    """Refuse an output that would overwrite the key, journal, prices, code or another output."""
    flags = [flag for flag, named in named_files() if realpath(named) == realpath(file)]
    if len(flags) > 1:
        both = " and ".join(flags[:2])
        raise UsageError(f"Cannot write {file}: {both} both name it. Choose another path.")


def named_files() -> Iterator[tuple[str, Path]]:
    """Yield each file that the running command was given, with its flag."""
    ctx = click.get_current_context()
    for parameter in ctx.command.params:
        flag, given = parameter.opts[0], ctx.params[str(parameter.name)]
        for value in given if isinstance(given, tuple) else [given]:
            if isinstance(value, Path):
                yield flag, to_path(value)
            elif flag == "strategy" and value:
                yield "STRATEGY", to_path(re.sub(r":\w+$", "", value))
            elif flag == "--table":
                yield flag, to_path(value.partition("=")[2].rpartition(":")[0])
