"""`probation check`, `check-bt` and `replay`."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from click.exceptions import Exit

from backtester.core.options import Option
from backtester.data.files import ReadKeywords, ReadOptions
from verify.cli.console import CANNOT_JUDGE, FINDING, answer, show, show_json, working
from verify.cli.flags import Argument, Flags
from verify.cli.options import (
    FORMATS,
    ISOLATION,
    PROBE_TIMEOUT,
    RUN_TIMEOUT,
    Json,
    Params,
    keywords,
    parsed_params,
)
from verify.features.check import check_backtesting, check_features
from verify.features.folder import Invocation, SavedReplay, read, require_vacant, write
from verify.features.reading import read_table
from verify.features.replay import (
    admit,
    default_root,
    differences,
    hashes,
    outcome_of,
    relative_to,
    versions,
)
from verify.features.report import Assessment, FeatureReport, listed
from verify.report.terminal import text
from verify.subjects.options import DEFAULT_CALLS, ProbeOptions, WorkerOptions

Probes = Annotated[ProbeOptions, Flags(timeout=PROBE_TIMEOUT)]
EXIT_CODES = {
    Assessment.NO_DIVERGENCE_OBSERVED: 0,
    Assessment.DIVERGENCE_OBSERVED: FINDING,
    Assessment.NOT_ASSESSED: CANNOT_JUDGE,
}


@dataclass(frozen=True)
class Rows:
    data: Annotated[Path, Option(help="The input table, as a file. Its first column is the index.")]
    reading: Annotated[ReadKeywords, Flags(*FORMATS, "encoding", "timezone", "stamps")]


@dataclass(frozen=True)
class Saving:
    out: Annotated[
        Path | None, Option(help="Save the check in this folder, for `probation replay`.")
    ] = None
    root: Annotated[Path | None, Option(help="Save the code's paths relative to this folder.")] = (
        None
    )


def check(
    function: Annotated[str, Argument(help="The feature function, as file.py:name.")],
    rows: Rows,
    saving: Saving,
    probes: Probes,
    param: Params = None,
    as_json: Json = False,
) -> None:
    """Check a feature function for look-ahead. Exit 0 if clean, 1 if not, 2 if unchecked."""
    _check_and_save(_settings("check", function, param, probes), rows, saving, probes, as_json)


def check_bt(
    strategy: Annotated[str, Argument(help="The strategy class, as file.py:Class.")],
    rows: Rows,
    saving: Saving,
    probes: Probes,
    prepare: Annotated[
        str | None,
        Option(
            help="A function that builds the strategy's table: file.py:name, or a name in the "
            "same file."
        ),
    ] = None,
    param: Params = None,
    broker: Annotated[
        list[str] | None,
        Option(help="A keyword for Backtest, such as cash=50000.", metavar="NAME=VALUE"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a backtesting.py strategy for look-ahead. Exit codes are as for check."""
    if prepare and prepare.isidentifier():
        prepare = f"{strategy.rpartition(':')[0]}:{prepare}"
    settings = _settings("check-bt", strategy, param, probes)
    _check_and_save(
        replace(settings, prepare=prepare, broker=broker or []), rows, saving, probes, as_json
    )


def _settings(command: str, code: str, params: list[str] | None, probes: Probes) -> Invocation:
    models = list(map(str, probes.get("model_files", ())))
    usual = {"trained_until": None, "exhaustive": False, "max_calls": DEFAULT_CALLS, "seed": 0}
    plan: Any = {name: probes.get(name, default) for name, default in usual.items()}
    return Invocation(command, code, None, params or [], [], models, **plan)


def _run_check(
    settings: Invocation, rows: pd.DataFrame, running: Mapping[str, Any]
) -> FeatureReport:
    """Run a check. `running` says where the code runs, which a saved folder must not decide."""
    planning = "model_files", "trained_until", "exhaustive", "max_calls", "seed"
    options: Any = {**{name: getattr(settings, name) for name in planning}, **running}
    options["params"] = parsed_params(settings.params)
    if settings.command == "check":
        return check_features(settings.code, rows, **options)
    broker = parsed_params(settings.broker, "--broker")
    return check_backtesting(
        settings.code, rows, prepare=settings.prepare, broker=broker, **options
    )


def _check_and_save(
    settings: Invocation, rows: Rows, saving: Saving, probes: Probes, as_json: bool
) -> None:
    with working(as_json):
        frame, notes = read_table(rows.data, ReadOptions.of(rows.reading))
        if saving.out:  # before the code runs, since it could change its files or the folder
            out = saving.out.absolute()
            require_vacant(out)
            root = (saving.root or default_root(settings)).resolve()
            stored, files = relative_to(root, settings), hashes(settings, root)
        # Unless the user sized the plan, the prober may go on to try every prefix.
        running = {"max_calls": None, "exhaustive": None} | keywords(probes)
        report = _run_check(settings, frame, running)
        report = replace(report, notes=notes + report.notes)
    if not as_json:
        show(report)
    if saving.out:
        with working(as_json):
            found = outcome_of(report), report.to_dict()
            if any(section.coverage.get("found_in_sweep") for section in report.sections.values()):
                stored = replace(stored, exhaustive=True)  # a slower machine must find it too
            write(out, SavedReplay(stored, files, versions(settings.command), *found, frame))
        if not as_json:
            elsewhere = ["--root", str(root)] if root != Path.cwd().resolve() else []
            command = shlex.join(["probation", "replay", str(saving.out), *elsewhere])
            show(text(f"Saved, with a copy of your rows. To run it again:\n{command}"))
    if as_json:
        show_json(report.to_dict())
    raise Exit(EXIT_CODES[report.status])


def replay(
    folder: Annotated[Path, Argument(help="A folder that --out wrote.")],
    workers: Annotated[WorkerOptions, Flags(*ISOLATION, "jobs", timeout=RUN_TIMEOUT)],
    root: Annotated[Path, Option(help="The folder that the code's paths start from.")] = Path(),
    allow_modified: Annotated[
        bool, Option(help="Run the code even if its files have changed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rerun a check that --out saved. Exit 0 if reproduced, 1 if different, 2 if refused."""
    with working(as_json):
        recording = read(folder)
        settings, modified = admit(recording, root, allow_modified)
        report = _run_check(settings, recording.rows, keywords(workers))
        found = list(differences(recording.outcome, outcome_of(report)))
        notes = [f"Changed since the check: {listed(modified)}."] if modified else []
        notes += [
            f"It was checked with {name} {then}, and replayed with {now}."
            for name, now in versions(settings.command).items()
            if (then := recording.versions.get(name, now)) != now
        ]
    facts: dict[str, Any] = {"reproduced": not found, "differences": found, "modified": modified}
    facts |= {"notes": notes, "report": report.to_dict()}
    verdict = text("DIFFERENT", "bold red") if found else text("REPRODUCED", "bold green")
    lines = map(text, [*found, *notes])
    answer(as_json, facts, report, "", verdict, *lines, code=FINDING if found else 0)
