"""`probation monitor`."""

from pathlib import Path
from typing import Annotated

from backtester.core.options import Option
from verify.cli.certificates import CertificateFile
from verify.cli.console import FINDING, answer, working
from verify.cli.flags import Argument
from verify.cli.forward import Hours, LatestInputs
from verify.cli.options import Json
from verify.cli.outputs import require_writable
from verify.monitoring import watch


def monitor(
    certificate: CertificateFile,
    inputs: LatestInputs,
    strategy: Annotated[
        str | None,
        Argument(
            help="The certified file.py or file.py:name. Give it with --data to check positions "
            "too."
        ),
    ] = None,
    state: Annotated[Path | None, Option(help="A guard's state file.")] = None,
    log: Annotated[
        Path | None, Option(help="Instead of --state: the output of `probation guard-log`.")
    ] = None,
    equity: Annotated[
        Path | None, Option(help="Instead of --state: your broker's table of dates and equity.")
    ] = None,
    fills: Annotated[Path | None, Option(help="Your broker's table of fills.")] = None,
    transfers: Annotated[
        Path | None, Option(help="A table of deposits and withdrawals, by date.")
    ] = None,
    record: Annotated[
        Path | None, Option(help="The file that `probation forward --record` wrote.")
    ] = None,
    start: Annotated[str | None, Option(help="The first day to judge.")] = None,
    tolerance: Annotated[
        float, Option(help="How far positions may differ, as a share of the code's exposure.")
    ] = watch.TOLERANCE,
    hours: Hours = None,
    kill: Annotated[bool, Option(help="On an alarm, trip the kill switch in --state.")] = False,
    html: Annotated[Path | None, Option(help="Save the report here, as one HTML page.")] = None,
    as_json: Json = False,
) -> None:
    """Check a live account against its certificate. Exit 1 on an alarm."""
    with working(as_json):
        require_writable(html)
        report = watch.monitor(
            certificate,
            strategy,
            inputs.prices.data,
            state=state,
            log=log,
            equity=equity,
            fills=fills,
            transfers=transfers,
            record=record,
            start=start,
            tolerance=tolerance,
            hours=hours,
            kill=kill,
            **inputs.options(certificate),
        )
        if html:
            report.to_html(html)
    answer(as_json, report.to_dict(), report, code=FINDING if report.alarms else 0)
