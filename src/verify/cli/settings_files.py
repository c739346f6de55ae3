"""Limits and corporate actions, for a command line that cannot hold Python objects."""

import inspect
import io
import tomllib
from decimal import Decimal
from pathlib import Path

import pandas as pd

from backtester import RiskLimits, UsageError


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        utf_16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
        return content.decode("utf-16" if utf_16 else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"Cannot read {path}: {error}. Check the path, and save it as UTF-8."
        ) from None


def read_limits(path: Path) -> RiskLimits:
    try:
        given = tomllib.loads(_text(path), parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not TOML: {error}. Write lines like max_drawdown = 0.2."
        ) from None
    known = inspect.signature(RiskLimits).parameters
    if unknown := given.keys() - known.keys():
        raise UsageError(f"{path} has the key {min(unknown)!r}. The limits are {', '.join(known)}.")
    return RiskLimits(**given)


def read_actions(path: Path) -> pd.DataFrame:
    """Cells stay text, so that amounts are exact and a symbol keeps its zeros."""
    lines = [line for line in _text(path).splitlines() if line.strip(' \t,;"')]
    header = next((n for n, line in enumerate(lines) if "symbol" in line.lower()), 0)
    separator = max(",;\t|", key="".join(lines[header : header + 1]).count)
    try:
        table = pd.read_csv(
            io.StringIO("\n".join(lines[header:])),
            sep=separator,
            dtype=str,
            keep_default_na=False,
            skipinitialspace=True,
            index_col=False,
        )
    except ValueError as error:
        raise UsageError(f"Cannot read {path} as CSV: {error}") from None
    cells: pd.DataFrame = table.apply(lambda column: column.str.strip())
    if separator != ",":  # a decimal comma, unless it could be one between thousands
        cells = cells.replace(r"^(0|\d+(?!,\d{3}$)),(\d+)$", r"\1.\2", regex=True)
    return cells.mask(cells == "")
