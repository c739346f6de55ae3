"""`probation verify`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from verify.cli.console import FINDING, show, show_json, working
from verify.cli.options import Backtest, Json, Prices, Probes, parsed_params, with_flags
from verify.cli.search import Selection
from verify.report.terminal import report_view


@with_flags
def verify(
    backtest: Backtest,
    prices: Prices,
    probes: Probes,
    selection: Selection,
    claim: Annotated[
        list[str] | None,
        Option(help="A figure to hold it to, such as sharpe=1.4.", metavar="NAME=VALUE"),
    ] = None,
    price_leak: Annotated[
        bool, Option("--price-leak", help="Replay a leak point in time, to show its worth.")
    ] = False,
    out: Annotated[Path | None, Option(help="Save the certificate here.")] = None,
    as_json: Json = False,
) -> None:
    """Judge a strategy. Exit 0 if it passes, 1 if not, 2 if it could not be judged."""
    with working(as_json):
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
    if not as_json:
        show(report_view(report))
    if out is not None:
        with working(as_json):
            report.certificate.save(out)
    if as_json:
        show_json(report.to_dict())
    if not report.verdict.passed:
        raise Exit(FINDING)
