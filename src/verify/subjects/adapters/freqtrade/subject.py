"""The adapter for freqtrade strategies."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from backtester import MarketData
from backtester.settings import Settings
from verify.subjects.adapters.engines.subject import EngineRun, EngineRuns, EngineSubject, fee_rate
from verify.subjects.loading import FileSource, LoadError

OPEN_CANDLE = (
    "open-candle",
    "In a callback, the row at current_time is the candle that has only just opened.",
    "Read the last row of self.dp.get_analyzed_dataframe(pair, self.timeframe).",
)


@dataclass(frozen=True)
class FreqtradeSubject(EngineSubject):
    """Its files only define a class, so there is no result of their own to report."""

    hyperopt: Mapping[str, Any] | None = None  # the document that is saved beside the file

    package: ClassVar[str] = "freqtrade"
    modules: ClassVar[tuple[str, ...]] = (f"{__package__}.bot",)
    marks: ClassVar[tuple[str, ...]] = ("IStrategy",)
    runs_itself: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.hyperopt is None:
            is_file = isinstance(self.source, FileSource)
            object.__setattr__(self, "hyperopt", _saved_results(self.file) if is_file else {})

    @property
    def params(self) -> dict[str, Any]:
        """Saved results are parameters, so that a certificate no longer fits once they change."""
        saved = self.hyperopt and self.hyperopt["params"]
        return ({"hyperopt": saved} if saved else {}) | super().params

    def suspect(self, line: str) -> tuple[str, str, str] | None:
        return OPEN_CANDLE if re.search(r"\.(loc\[|at\[|get\()\s*current_time\b", line) else None

    def run_class(
        self, code: type, runs: EngineRuns, data: MarketData, settings: Settings, until: int
    ) -> None:
        from verify.subjects.adapters.freqtrade.bot import Bot, built

        if self.hyperopt and (named := self.hyperopt.get("strategy_name")) != code.__name__:
            raise LoadError(
                f"The strategy_name in {self.file.path.stem}.json is {named!r}, so freqtrade would "
                f"refuse to start {code.__name__}. Correct the name, or move that file away."
            )
        cash = float(settings.initial_cash)
        with built(Bot, code, self.engine_params, data, cash, fee_rate(settings)) as bot:
            holdings = list(bot.play(data, until))
        unrun = tuple(f"its {name} stops with {crash}" for name, crash in bot.failures.items())
        runs.add(EngineRun(code.__name__, np.full(len(data.timeline), cash), holdings, unrun=unrun))


def _saved_results(file: FileSource) -> Mapping[str, Any]:
    if not (path := file.path.with_suffix(".json")).is_file():
        return {}
    try:
        saved = json.loads(path.read_text("utf-8"))  # freqtrade reads no byte-order mark either
        if not all(isinstance(space, dict) for space in saved["params"].values()):
            raise TypeError("each entry of params must be an object")
        return dict(saved)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise LoadError(
            f"{path.name} is not a file of hyperopt results ({type(error).__name__}: {error}), so "
            "freqtrade would ignore it or stop. Export it again, or move it away."
        ) from None
