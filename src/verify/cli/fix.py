"""`probation fix`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import pandas as pd
from click.exceptions import Exit
from rich.console import RenderableType

from backtester.core.options import Option, declared
from backtester.results.display import comparison
from verify.cli.console import FINDING, show, show_json, working
from verify.cli.flags import Flags
from verify.cli.options import (
    PROBE_TIMEOUT,
    Json,
    ModelFlags,
    Params,
    Prices,
    StrategyFile,
    keywords,
    parsed_params,
)
from verify.cli.settings_file import SettingsFile
from verify.fixes.search import SuggestedFix, suggest_fix
from verify.identity.documents import fields_of
from verify.report.terminal import figures_table, text
from verify.verification.own_prices import price_file
from verify.verification.request import BacktestOptions

FLAGS = [name for name in declared(BacktestOptions) if name not in ("claims", "price_leak")]
COLOURS = {"+": "green", "-": "red"}


def fix(
    strategy: StrategyFile,
    models: ModelFlags,
    prices: Prices,
    options: Annotated[BacktestOptions, Flags(*FLAGS, timeout=PROBE_TIMEOUT)],
    param: Params = None,
    settings: SettingsFile = None,
    write: Annotated[bool, Option(help="Apply the diff to the file.")] = False,
    as_json: Json = False,
) -> None:
    """Offer a tested edit that removes look-ahead. Exit 0 if the file ends up clean, 1 if not."""
    with working(as_json):
        given = keywords(options) | models.options(prices)
        prices = replace(prices, data=prices.data or price_file(strategy, given))
        data = prices.market_data(given["instruments"])
        found = suggest_fix(strategy, data, params=parsed_params(param), **given)
        if written := write and bool(found.diff):
            found.write()
    if as_json:
        results = {"before": found.before, "after": found.after}
        show_json(
            {"status": found.status, "summary": found.summary, "diff": found.diff}
            | {"rules": found.rules, "own_returns": found.own_returns, "written": written}
            | {name: result and fields_of(result.metrics) for name, result in results.items()}
            | {"findings": [finding._asdict() for finding in found.findings]}
        )
    else:
        show(*_view(found, written), wrap=False)
    raise Exit(0 if written or found.status == "no_leak" else FINDING)


def _view(found: SuggestedFix, written: bool) -> Iterator[RenderableType]:
    for finding in found.findings:
        yield text(f"{finding.status}  {finding.check}: {finding.message}")
        if finding.fix and not found.diff:
            yield text(f"Fix: {finding.fix}", "cyan")
    yield text(found.summary, "bold")
    if found.after:
        yield ""
        yield from (text(line, COLOURS.get(line[:1], "")) for line in found.diff.splitlines())
        yield ""
        if found.before and found.before.equity.equals(found.after.equity):
            yield text("Our backtest, which fills at the next open, is the same before and after.")
        elif found.before:
            both = comparison(found.before.metrics, found.after.metrics)
            yield figures_table(both.set_axis(pd.Index(["Before", "After"]), axis=1))
        yield text("Written." if written else "Nothing was written. Pass --write to apply it.")
        yield text("Check that it is still the rule that you meant, then verify it.")
