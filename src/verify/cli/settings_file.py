"""The owner's settings file: a command's flags as TOML. See docs/guides/coding-agents.md."""

import contextlib
import hashlib
import os
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import click
from click.core import ParameterSource

from backtester import UsageError
from backtester.core.options import Option
from backtester.core.paths import to_path
from verify.cli.console import show_aside
from verify.common.toml_files import read_toml, require_known

NAME = "probation.toml"
# The server does not look for the file, since its agent could write one in the working folder.
MUST_BE_NAMED = ("mcp",)
FOR_THE_SERVER = ("root", "policy", "sign", "certificates", "max_looks")  # which others pass over
COUNTS = ("prior_trials", "trials_from")  # which `fix` passes over, as it gives no verdict
NOT_SETTINGS = ("settings", "json", "write", "recheck", "param", "verbose")
MAY_BE_TABLES = ("limits", "policy")  # in place of the file that the flag names

SettingsFile = Annotated[
    str | None,
    Option(help=f"Take flags from this TOML file, such as {NAME}; or none.", metavar="FILE"),
]


def default_journal(root: Path) -> str:
    """Name a journal outside the agent's folder, where `git clean` cannot reset it."""
    return f"~/.probation/{root.name}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:8]}.db"


def make_folder(path: Path) -> Path:
    try:
        to_path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot make the folder {path}: {error.strerror}. Name another."
        ) from None
    return to_path(path).resolve()


def apply_settings(ctx: click.Context) -> None:
    """Add the file's values to the flags that were typed, and refuse a flag that differs."""
    named, is_server = ctx.params["settings"], ctx.command.name in MUST_BE_NAMED
    if named == "none" or ctx.params.get("recheck"):
        return
    if named is None:
        if is_server or not Path(NAME).is_file():
            return
        show_aside(f"Using the settings in {NAME}.")
    path = to_path(named or NAME)
    flags = {
        key: flag
        for flag in ctx.command.params
        if isinstance(flag, click.Option) and (key := _key(flag.opts[0])) not in NOT_SETTINGS
    }
    given = read_toml(path, 'data = "prices.csv"')
    if len(set(map(_key, given))) < len(given):
        raise UsageError(f"{path} has a key twice, with dashes and with underscores. Keep one.")
    require_known(map(_key, given), list(dict.fromkeys([*flags, *FOR_THE_SERVER, *COUNTS])), path)
    values = {_key(key): value for key, value in given.items()}
    is_one_verdict = "n_trials" in flags and not (ctx.params["grid"] or "grid" in values)
    if is_one_verdict and type(values.get("prior_trials")) is int:
        values.setdefault("n_trials", values.pop("prior_trials") + 1)
    for key, value in values.items():
        if key in flags and (is_server or key not in FOR_THE_SERVER):
            _set(ctx, flags[key], value, path)


def _key(name: str) -> str:
    return name.removeprefix("--").replace("-", "_")


def _set(ctx: click.Context, flag: click.Option, value: Any, path: Path) -> None:
    name, key = str(flag.name), _key(flag.opts[0])
    if not (isinstance(value, dict) and key in MAY_BE_TABLES):
        try:
            texts = [_text(flag, each, path) for each in _listed(value, flag)]
            value = flag.type_cast_value(ctx, texts if flag.multiple else texts[0])
        except click.BadParameter as error:
            raise UsageError(f"{path}: {key} cannot be used: {error.message}") from None
    typed = ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
    if typed and _comparable(ctx.params[name]) != _comparable(value):
        raise UsageError(
            f"{path} fixes {key}, and {flag.opts[0]} differs from it. Leave the flag out, or have "
            "the owner change the file."
        )
    ctx.params[name] = value
    ctx.set_parameter_source(name, ParameterSource.COMMANDLINE)


def _listed(value: Any, flag: click.Option) -> list[Any]:
    if flag.multiple and isinstance(value, dict):
        return [f"{name}={each}" for name, each in value.items()]
    return value if flag.multiple and isinstance(value, list) and value else [value]


def _text(flag: click.Option, value: Any, path: Path) -> str:
    """Return the value as it would be typed. A path starts from the file's own folder."""
    if not isinstance(value, str | int | Decimal | date) or isinstance(value, bool) != flag.is_flag:
        wanted = "true or false" if flag.is_flag else "one number or text"
        raise click.BadParameter(f"it takes {wanted}, not {value!r}.")
    if value == "":
        raise click.BadParameter("it is empty. Give a value, or leave the key out.")
    is_path = flag.type.name == "Path"
    if flag.name == "risk_free":  # a rate or a file
        is_path = True
        with contextlib.suppress(ValueError):
            float(str(value))
            is_path = False
    return str(path.absolute().parent / to_path(str(value))) if is_path else str(value)


def _comparable(value: Any) -> Any:
    return to_path(value).resolve() if isinstance(value, Path) else value
