"""`probation traps`."""

from collections.abc import Sequence
from typing import Annotated, Any

from rich.console import Console
from rich.progress import track
from rich.table import Table

from backtester.core.money import to_count
from backtester.core.options import Option
from verify.cli.console import FINDING, answer, working
from verify.cli.flags import Argument
from verify.cli.options import Json
from verify.report.terminal import text
from verify.traps.catalogue import find_traps
from verify.traps.runner import TrapOutcome, run_traps


def traps(
    pattern: Annotated[
        str, Argument(help="Run only the cases whose family/name contains this.")
    ] = "",
    jobs: Annotated[int, Option(help="Worker processes.")] = 1,
    as_json: Json = False,
) -> None:
    """Test the verifier on lying and honest strategies. Exit 0 if it gets all right, 1 if not."""
    with working(as_json):
        chosen = find_traps(pattern)
        console = Console(stderr=True)
        progress = track(
            run_traps(chosen, to_count(jobs, "--jobs", 1)),
            "Running traps",
            total=len(chosen),
            auto_refresh=False,  # a drawing thread would be caught up in the verifier's forks
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        outcomes = list(progress)
    wrong = [text(_complaint(outcome)) for outcome in outcomes if outcome.faults]
    facts = {**_score(outcomes), "traps": [_entry(outcome) for outcome in outcomes]}
    answer(as_json, facts, _table(outcomes), *wrong, code=FINDING if wrong else 0)


def _score(outcomes: Sequence[TrapOutcome]) -> dict[str, int]:
    liars = [not outcome.faults for outcome in outcomes if not outcome.trap.honest]
    controls = [not outcome.faults for outcome in outcomes if outcome.trap.honest]
    return {
        "liars": len(liars),
        "caught": sum(liars),
        "controls": len(controls),
        "cleared": sum(controls),
    }


def _entry(outcome: TrapOutcome) -> dict[str, Any]:
    return {
        "name": outcome.trap.name,
        "mechanism": outcome.trap.mechanism,
        "honest": outcome.trap.honest,
        "verdict": outcome.verdict,
        "faults": list(outcome.faults),
    }


def _table(outcomes: Sequence[TrapOutcome]) -> Table:
    families: dict[str, list[TrapOutcome]] = {}
    for outcome in outcomes:
        families.setdefault(outcome.trap.family, []).append(outcome)
    table = Table("Family", "Liars caught", "Controls cleared", box=None)
    for family, members in {**families, "all": outcomes}.items():
        shares = ("{caught} of {liars}", "{cleared} of {controls}")
        table.add_row(family, *(share.format_map(_score(members)) for share in shares))
    return table


def _complaint(outcome: TrapOutcome) -> str:
    heading = f"{'ACCUSED' if outcome.trap.honest else 'MISSED'} {outcome.trap.name}"
    return "\n  ".join((heading, *outcome.faults))
