"""Limits and corporate actions, for a command line that cannot hold Python objects."""

import inspect
import io
import warnings
from pathlib import Path

import pandas as pd

from backtester import RiskLimits, UsageError
from verify.toml_files import read_text, read_toml, require_known


def read_limits(path: Path) -> RiskLimits:
    given = read_toml(path, "max_drawdown = 0.2")
    require_known(given, inspect.signature(RiskLimits).parameters, path)
    return RiskLimits(**given)


def read_actions(path: Path) -> pd.DataFrame:
    """Cells stay text, so that amounts are exact and a symbol keeps its zeros."""
    lines = [line for line in read_text(path).splitlines() if line.strip(' \t,;"')]
    header = next((n for n, line in enumerate(lines) if "symbol" in line.lower()), 0)
    separator = max(",;\t|", key="".join(lines[header : header + 1]).count)
    try:
        # pandas would drop the cells past the last header, and read an unquoted 1,5 as 1.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = pd.read_csv(
                io.StringIO("\n".join(line.rstrip(f"{separator} ") for line in lines[header:])),
                sep=separator,
                dtype=str,
                keep_default_na=False,
                skipinitialspace=True,
                index_col=False,
            )
    except pd.errors.ParserWarning:
        raise UsageError(
            f"{path} has a row with more cells than there are headers. Write decimals with a "
            f"point, and quote the cells that hold {separator!r}."
        ) from None
    except ValueError as error:
        raise UsageError(f"Cannot read {path} as CSV: {error}") from None
    cells: pd.DataFrame = table.apply(lambda column: column.str.strip())
    if separator != ",":  # a decimal comma, unless it could be one between thousands
        cells = cells.replace(r"^(0|\d+(?!,\d{3}$)),(\d+)$", r"\1.\2", regex=True)
    return cells.mask(cells == "")
