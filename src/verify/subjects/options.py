"""How hard to probe, and where the user's code runs."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pandas as pd

from backtester import UsageError
from backtester.core.money import not_negative, positive, to_number
from backtester.core.options import Option, checked_options
from backtester.core.paths import FilePath
from backtester.core.times import TimeLike, to_timestamp

DEFAULT_CALLS = 200
SWEEP_SECONDS, SWEEP_VARIABLE = "10", "PROBATION_SWEEP_SECONDS"


@dataclass(frozen=True)
class ProbeSettings:
    """`ProbeOptions`, checked."""

    exhaustive: bool = False
    whole_table: bool = False
    max_calls: int = DEFAULT_CALLS
    seed: int = 0
    model_files: tuple[Path, ...] = ()
    trained_until: pd.Timestamp | None = None
    jobs: int = 1
    timeout: float | None = None
    max_memory_mb: int | None = None
    sandbox: bool = False
    progress: bool = True
    sweep_seconds: float = 0  # try all remaining prefixes after the planned ones, if this quick
    swept_before: int = 0  # for a recheck: how many of them the first verification tried
    fed_before: bool | None = None  # for a recheck: whether it tried to feed the strategy

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> "ProbeSettings":
        given = {name: value for name, value in options.items() if value is not None}
        checked = checked_options(ProbeOptions, given)
        if not given.keys() & {"max_calls", "exhaustive"}:
            seconds = to_number(os.environ.get(SWEEP_VARIABLE) or SWEEP_SECONDS, SWEEP_VARIABLE)
            checked["sweep_seconds"] = float(not_negative(seconds, SWEEP_VARIABLE))
        checked["model_files"] = existing_files(given.get("model_files", ()))
        return cls(**checked)

    @property
    def needs_workers(self) -> bool:
        return bool(self.timeout or self.sandbox or self.max_memory_mb or self.jobs > 1)


def existing_files(files: Any) -> tuple[Path, ...]:
    """Return the absolute paths of `model_files=`, which is one path or several."""
    paths = tuple(map(Path, [files] if isinstance(files, str | os.PathLike) else files))
    for path in paths:
        if not path.is_file():
            raise UsageError(f"The model file {path} does not exist. Check model_files=.")
    return tuple(path.resolve() for path in paths)


def _seconds(value: object, name: str) -> float:
    return float(positive(to_number(value, name), name))


class WorkerOptions(TypedDict, total=False):
    """Where the user's code runs, and what it may read. See docs/guides/isolation.md."""

    timeout: Annotated[
        float | None,
        Option(
            help="Seconds that each call of the code may take. --timeout 0 runs it in this "
            "process, with no limit.",
            check=_seconds,
        ),
    ]
    max_memory_mb: Annotated[
        int | None,
        Option(help="Megabytes that the code may use; by default half of the machine's.", least=1),
    ]
    sandbox: Annotated[
        bool, Option(help="Run the code with no network and none of your files.", default=False)
    ]
    jobs: Annotated[int, Option(help="Worker processes.", default=ProbeSettings.jobs, least=1)]
    model_files: Annotated[
        Iterable[FilePath],
        Option(
            "--model-file",
            help="A file that the code may read, such as a fitted model.",
            takes=list[Path],
        ),
    ]
    progress: Annotated[bool, "Whether to show progress on stderr when the work is slow."]


class ProbeOptions(WorkerOptions, total=False):
    """How hard to probe for look-ahead. See docs/design/lookahead.md."""

    exhaustive: Annotated[
        bool,
        Option(
            help="Check every bar for look-ahead, however long it takes.",
            default=False,
            certified=True,
        ),
    ]
    max_calls: Annotated[
        int,
        Option(
            help="How many times to rerun the code to find look-ahead. If it is not given, every"
            " bar is also checked when that is quick.",
            default=DEFAULT_CALLS,
            least=10,
            certified=True,
        ),
    ]
    seed: Annotated[
        int,
        Option(
            help="The random seed that picks the bars to probe and their altered futures.",
            default=ProbeSettings.seed,
            least=0,
            certified=True,
        ),
    ]
    trained_until: Annotated[
        TimeLike | None,
        Option(
            help="Your word that the code's fitted models saw nothing after this date. Only "
            "later bars are judged.",
            takes=str,
            check=to_timestamp,
            certified=True,
        ),
    ]
