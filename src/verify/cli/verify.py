"""`probation verify`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from click.exceptions import Exit

from backtester import UsageError
from verify.certificates.signing import load_key
from verify.cli.console import FINDING, show, show_json, working
from verify.cli.flags import Option
from verify.cli.options import Backtest, Isolation, Json, Prices, Probes, parsed_params
from verify.cli.search import Selection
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
        """Before the work, which may be long."""
        for file in filter(None, (self.out, self.html)):
            if not file.parent.is_dir():
                raise UsageError(f"Cannot write {file}: there is no such folder. Create it first.")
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


def verify(
    backtest: Backtest,
    prices: Prices,
    probes: Probes,
    selection: Selection,
    outputs: Outputs,
    claim: Annotated[
        list[str] | None,
        Option(help="A figure to hold it to, such as sharpe=1.4.", metavar="NAME=VALUE"),
    ] = None,
    price_leak: Annotated[
        bool, Option(help="Replay a leak point in time, to show its worth.")
    ] = False,
    recheck: Annotated[
        Path | None, Option(help="Instead, rerun this certificate with its own settings.")
    ] = None,
) -> None:
    """Judge a strategy. Exit 0 if it passes, 1 if not, 2 if it could not be judged."""
    if recheck:
        from verify.cli.certificates import rerun

        isolation = Isolation(probes.timeout, probes.max_memory_mb, probes.sandbox)
        given = backtest.actions, probes.model_files, probes.jobs, outputs.as_json
        rerun(recheck, backtest.strategy, prices, isolation, *given)
        return
    with working(outputs.as_json):
        outputs.check()
        report = selection.verifier()(
            backtest.strategy,
            prices.market_data(),
            params=backtest.params(),
            rebalance=backtest.schedule(),
            claims=parsed_params(claim, "--claim"),
            price_leak=price_leak,
            **probes.options(),
            **backtest.costs(),
            **backtest.options(),
        )
    outputs.deliver(report)
