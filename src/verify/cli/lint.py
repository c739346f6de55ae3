"""`probation lint`."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from click.exceptions import Exit
from rich.text import Text

from backtester import UsageError
from backtester.core.options import Option
from verify.cli.console import CANNOT_JUDGE, FINDING, show, show_aside, show_json, working
from verify.cli.flags import Argument
from verify.cli.options import Json
from verify.inspection.lint import Hint, lint_file
from verify.inspection.lint.cells import SUFFIXES
from verify.report.terminal import text

NOT_THE_USERS = {"__pycache__", "site-packages", "node_modules"}


def lint(
    paths: Annotated[list[Path], Argument(help="Scripts, notebooks or folders of them.")],
    strict: Annotated[bool, Option(help="Exit 1 if any line is flagged.")] = False,
    as_json: Json = False,
) -> None:
    """Point at lines that may read the future, without running them. It only warns."""
    hints: list[Hint] = []
    errors: list[str] = []
    with working(as_json):
        files = list(dict.fromkeys(file for path in paths for file in _files(path)))
        for file in files:
            try:
                hints += lint_file(file)
            except UsageError as error:
                errors.append(str(error))
    read = len(files) - len(errors)
    if as_json:
        document = {"files": read, "hints": [dataclasses.asdict(hint) for hint in hints]}
        show_json(document | ({"error": "\n".join(errors)} if errors else {}))
    elif read:
        # Unwrapped, so that a terminal can link the place and the code can be searched for.
        show(*_lines(hints, read), wrap=False)
    for message in errors:
        show_aside(f"Error: {message}")
    if errors:
        raise Exit(CANNOT_JUDGE)
    if strict and hints:
        raise Exit(FINDING)


def _files(path: Path) -> list[Path]:
    found = sorted(_walk(path)) if path.is_dir() else [path]
    if not found:
        raise UsageError(f"{path} holds no .py or .ipynb files. Give a folder that does.")
    return found


def _walk(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if _is_the_users(Path(folder, name))]
        visible = (Path(folder, name) for name in names if not name.startswith("."))
        yield from (file for file in visible if file.suffix.lower() in SUFFIXES)


def _is_the_users(folder: Path) -> bool:
    is_environment = any(os.access(folder / mark, os.F_OK) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (is_environment or folder.name.startswith(".") or folder.name in NOT_THE_USERS)


def _lines(hints: list[Hint], files: int) -> Iterator[Text]:
    for hint in hints:
        place = f":{hint.line}" if hint.cell is None else f", cell {hint.cell}, line {hint.line}"
        yield text(hint.file + place, "bold") + text(f"  {hint.rule}", "yellow")
        yield text(f"    {hint.code}\n  {hint.message}")
        yield text(f"  Fix: {hint.fix}\n", "cyan")
    yield text(
        f"{_count(len(hints), 'hint')} in {_count(files, 'file')}. The lint proves nothing "
        "either way: `probation verify` tests the running code."
    )


def _count(number: int, noun: str) -> str:
    return f"{number or 'No'} {noun}{'' if number == 1 else 's'}"
