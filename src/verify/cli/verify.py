"""`probation verify` and `probation run`."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from backtester import UsageError
from backtester.core.options import Option, among
from backtester.data.market import DataLike
from backtester.settings import Options
from verify.cli.console import FINDING, answer, show_aside, stop, working
from verify.cli.flags import Flags, flags_unknown_to
from verify.cli.options import (
    ISOLATION,
    PROBE_TIMEOUT,
    RUN_TIMEOUT,
    Json,
    ModelFlags,
    Params,
    Prices,
    StrategyFile,
    TrialsFrom,
    assignment,
    keywords,
    length_of,
    literal,
    parsed_params,
)
from verify.cli.outputs import Outputs
from verify.cli.settings_file import SettingsFile
from verify.identity.documents import fields_of, plain
from verify.report.report import Report
from verify.report.terminal import result_view, text
from verify.subjects.crash import Crash
from verify.subjects.loading import source_of
from verify.subjects.options import WorkerOptions
from verify.trials.trackers import count_tracked
from verify.verification.judge import run_strategy, verify_strategy
from verify.verification.own_prices import bars_given, price_file
from verify.verification.request import Request, SearchOptions, VerifyOptions
from verify.verification.search import verify_grid, walk_forward

RANGE = re.compile(r"-?[\d.]+(\s*(:|\.\.)\s*-?[\d.]+){1,2}|range\(.*\)")
RUN_FLAGS = *Options.__annotations__, *ISOLATION, "initial_cash", "rebalance", "journal"
RUN_FLAGS += "position", "returns"


@dataclass(frozen=True)
class SearchFlags:
    """The flags that ask for a grid search or a walk-forward."""

    grid: Annotated[
        list[str] | None,
        Option(help="Try these values of a parameter, and judge the best.", metavar="NAME=A,B,C"),
    ] = None
    walk_forward: Annotated[
        str | None,
        Option(
            help="Tune the --grid on one window, trade it on the next, and repeat. Give their "
            "lengths in bars, or as in 2y,6m.",
            metavar="TRAIN,TEST",
        ),
    ] = None
    gap: Annotated[
        str | None, Option(help="For --walk-forward: a length to skip between training and test.")
    ] = None
    anchored: Annotated[
        bool, Option(help="For --walk-forward: always train from the first bar.")
    ] = False

    def verifier(self, options: Mapping[str, Any]) -> Callable[..., Report]:
        """Return the function to call with the strategy, the data and `options`."""
        if (self.gap or self.anchored) and not self.walk_forward:
            raise UsageError("--gap and --anchored are for --walk-forward TRAIN,TEST.")
        if not self.grid and not self.walk_forward:
            if "prior_trials" in options:
                raise UsageError("--prior-trials is for a search. Without one, pass --n-trials.")
            return verify_strategy
        if "n_trials" in options:
            raise UsageError("A search counts its own trials. Give earlier ones as --prior-trials.")
        grid = _grid(self.grid or [])
        if not self.walk_forward:
            return partial(verify_grid, grid=grid)
        lengths = [length_of(part) for part in self.walk_forward.replace(":", ",").split(",")]
        if len(lengths) != 2:
            raise UsageError(
                f"--walk-forward takes TRAIN,TEST as 2y,6m, not {self.walk_forward!r}."
            )
        windows = {"train": lengths[0], "test": lengths[1], "gap": length_of(self.gap or "0")}
        return partial(walk_forward, grid=grid, anchored=self.anchored, **windows)


def _grid(texts: list[str]) -> Any:
    if len(texts) == 1 and texts[0].lstrip().startswith(("{", "[")):
        try:
            return json.loads(texts[0])
        except (ValueError, RecursionError) as error:
            raise UsageError(f"--grid is not valid JSON ({error}). Or use NAME=A,B,C.") from None
    grid: dict[str, list[Any]] = {}
    for name, listed in (assignment(each, "--grid") for each in texts):
        if RANGE.fullmatch(listed.strip()):
            raise UsageError(
                f"--grid {name}={listed} looks like a range. List the values, as {name}=5,10,20, "
                f"or quote it if it is text: \"{name}='{listed}'\"."
            )
        values = literal(
            listed if listed.startswith("[") and listed.endswith("]") else f"[{listed}]"
        )
        if not isinstance(values, list):
            values = [literal(part.strip()) for part in listed.split(",")]
        grid.setdefault(name, []).extend(values)
    return grid


def _bars(strategy: str, prices: Prices, options: Mapping[str, Any]) -> DataLike:
    """Without --data, the reader's flags apply to the file that the script itself reads."""
    prices = replace(prices, data=prices.data or price_file(strategy, options))
    return bars_given(strategy, prices.market_data(options["instruments"]), options)


class CommandOptions(VerifyOptions, SearchOptions, total=False):
    """One command judges both a single strategy and a search."""


def verify(
    strategy: StrategyFile,
    models: ModelFlags,
    prices: Prices,
    options: Annotated[CommandOptions, Flags(timeout=PROBE_TIMEOUT)],
    search: SearchFlags,
    outputs: Outputs,
    param: Params = None,
    settings: SettingsFile = None,
    trials_from: TrialsFrom = None,
    recheck: Annotated[
        Path | None, Option(help="Run `probation recheck` on this certificate instead.")
    ] = None,
) -> None:
    """Judge a strategy for look-ahead, costs and luck.

    Exit 0 if it passes, 1 if not, 2 if it could not be judged. For example:

    \b
    probation verify my_script.py --fee-bps 1 --slippage-bps 5 --n-trials 3
    """
    if recheck:
        from verify.cli import certificates  # a verification starts sooner without it

        if ignored := [f for f in flags_unknown_to(certificates.recheck) if f != "--recheck"]:
            show_aside(f"Ignored {', '.join(ignored)}: --recheck goes by the certificate.")
        workers = among(WorkerOptions, options)
        files = models.actions, models.instruments
        certificates.recheck(recheck, strategy, prices, workers, *files, outputs.as_json)
        return
    with working(outputs.as_json):
        outputs.check()
        given = keywords(options)
        if tracked := sum(map(count_tracked, set(trials_from or ()))):
            count = "prior_trials" if search.grid or search.walk_forward else "n_trials"
            given[count] = max(given.get(count, 0), tracked)
        judge = search.verifier(given)
        given |= models.options(prices)
        data = _bars(strategy, prices, given)
        report = judge(strategy, data, params=parsed_params(param), **given)
    outputs.deliver(report)


def run(
    strategy: StrategyFile,
    models: ModelFlags,
    prices: Prices,
    options: Annotated[VerifyOptions, Flags(*RUN_FLAGS, timeout=RUN_TIMEOUT)],
    param: Params = None,
    as_json: Json = False,
) -> None:
    """Backtest a strategy beside buy-and-hold, without judging it."""
    with working(as_json):
        given = keywords(options) | models.options(prices)
        costs = given.pop("fees"), given.pop("slippage")
        request = Request.checked(_bars(strategy, prices, given), *costs, given)
        result = run_strategy(source_of(strategy, parsed_params(param)), request)
    if isinstance(result, Crash):
        raise stop(f"The run stops with {result}", FINDING, as_json)
    facts = {
        "final_equity": plain(result.portfolio.equity),
        "metrics": fields_of(result.metrics),
        "baseline": fields_of(result.baseline.metrics),
        "notes": result.notes,
    }
    bars = repr(result.inputs.data).strip("<>").removeprefix("MarketData: ")
    answer(as_json, facts, text(f"{strategy} on {bars}", "bold"), result_view(result))
