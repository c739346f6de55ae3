"""`probation replay`."""

from pathlib import Path
from typing import Annotated

from click.exceptions import Exit

from verify.cli.check import run_check
from verify.cli.console import FINDING, show, show_json, working
from verify.cli.flags import Argument, Option
from verify.cli.options import Isolation, Jobs, Json
from verify.features.folder import read
from verify.features.replay import admit, differences, outcome_of, versions
from verify.features.report import listed
from verify.report.terminal import text


def replay(
    folder: Annotated[Path, Argument(help="A folder that --out wrote.")],
    isolation: Isolation,
    root: Annotated[Path, Option(help="The folder that the code's paths start from.")] = Path(),
    allow_modified: Annotated[
        bool, Option(help="Run the code even if its files have changed.")
    ] = False,
    jobs: Jobs = 1,
    as_json: Json = False,
) -> None:
    """Run a saved check's code again. Exit 0 if reproduced, 1 if different, 2 if refused."""
    with working(as_json):
        recording = read(folder)
        settings, modified = admit(recording, root, allow_modified)
        report = run_check(settings, recording.rows, {**isolation.options(), "jobs": jobs})
        found = list(differences(recording.outcome, outcome_of(report)))
        notes = [f"Changed since the check: {listed(modified)}."] if modified else []
        notes += [
            f"It was checked with {name} {then}, and replayed with {now}."
            for name, now in versions(settings.command).items()
            if (then := recording.versions.get(name, now)) != now
        ]
    if as_json:
        facts = {"reproduced": not found, "differences": found, "modified": modified}
        show_json({**facts, "notes": notes, "report": report.to_dict()})
    else:
        verdict = text("DIFFERENT", "bold red") if found else text("REPRODUCED", "bold green")
        show(report, "", verdict, *map(text, [*found, *notes]))
    if found:
        raise Exit(FINDING)
