"""The options of a verification, and the request that is made of them before any work is done.

The Python keywords, the flags of `probation verify`, what `recheck` reads back from a certificate
and a tool's JSON schema all come from the TypedDicts here. To add an option, add a key to one of
them, and read it as `request.options[name]`.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, TypeAlias

import pandas as pd

from backtester import FeeModel, MarketData, SlippageModel
from backtester.core.errors import UsageError, UsageTypeError
from backtester.core.money import Exact, to_number
from backtester.core.options import Option, among, checked_options, declared
from backtester.core.paths import FilePath
from backtester.core.times import first_after
from backtester.data.market import DataLike, as_market_data
from backtester.settings import Options, Settings
from backtester.strategies.prepare import Headers
from backtester.strategies.signal import Rebalance
from verify.assumptions.columns import require_columns
from verify.assumptions.vouching import Vouched, VouchLike
from verify.checks.evidence import Evidence
from verify.identity.documents import plain
from verify.report.report import Tested
from verify.subjects.adapters.registry import adapter_for
from verify.subjects.adapters.script import ScriptSubject
from verify.subjects.loading import Source
from verify.subjects.options import ProbeOptions, ProbeSettings
from verify.subjects.subject import ADAPTER_OPTIONS, TradingSubject
from verify.trials.counter import TrialCounter
from verify.trials.journal import Journal, Trial, journal_for
from verify.trials.windows import Holdout, Window, holdout_start

DEFAULT_CASH = 100_000
DEFAULT_SEEDS = 11

Claims: TypeAlias = Mapping[str, Any] | None
# The figures that can be claimed, each with an example for error messages.
CLAIMS = {
    "sharpe": "1.2, annualised",
    "total_return": "0.35 for 35%",
    "max_drawdown": "0.2 for 20%",
    "trades": "120",
}


class JudgingOptions(ProbeOptions, total=False):
    """What every verification takes. See docs/reference/verdicts.md."""

    # Not certified, since it can only add a true finding. The evidence says what was probed.
    whole_table: Annotated[
        bool,
        Option(
            help="Probe a long table whole, instead of in shorter windows. It is slower.",
            default=False,
        ),
    ]
    claims: Annotated[
        Claims,
        Option(
            "--claim",
            help="A claimed figure to check against the result, such as sharpe=1.4.",
            takes=dict[str, float],
        ),
    ]
    vouch: Annotated[
        VouchLike,
        Option(
            help="Give your word for what cannot be checked: an extra column's name, dates, "
            "spread or spread=BPS.",
            metavar="NAME",
            takes=dict[str, bool | float],
        ),
    ]
    journal: Annotated[
        Journal | FilePath | None,
        Option(help="Record and count trials in this SQLite file.", takes=Path),
    ]
    n_seeds: Annotated[
        int,
        Option(
            help="How many seeds to try, if the strategy has a seed parameter.",
            default=DEFAULT_SEEDS,
            least=1,
            certified=True,
        ),
    ]
    price_leak: Annotated[
        bool,
        Option(
            help="If it looks ahead, also backtest it without the leak. That takes one run for "
            "each bar.",
            default=False,
        ),
    ]


class BacktestOptions(Options, JudgingOptions, total=False):
    """What a verification takes when it makes the run itself."""

    initial_cash: Annotated[
        Exact, Option("--cash", help="Starting cash.", takes=int | str, default=DEFAULT_CASH)
    ]
    rebalance: Annotated[
        Rebalance,
        Option(
            help="When to restore a signal's weights, even if unchanged: daily, weekly, monthly "
            "or a number of bars.",
            takes=int | str,
        ),
    ]
    holdout: Annotated[
        Holdout | None,
        Option(
            help="Test this last part of the data out of sample: 252 (bars), 1y, 0.2 or its "
            "first date.",
            takes=float | str,
        ),
    ]
    position: Annotated[
        str | None,
        Option(
            help="For a script: its variable that holds the position.",
            metavar="NAME",
            certified=True,
        ),
    ]
    returns: Annotated[
        str | None,
        Option(
            help="For a script: its variable that holds each bar's profit, or its equity.",
            metavar="NAME",
            certified=True,
        ),
    ]
    keep_headers: Annotated[bool, "Give the code the table's own headers and a time index."]


class RunOptions(JudgingOptions, total=False):
    """The options of `verify_run`."""

    n_trials: Annotated[
        int | None,
        Option(
            help="How many variants you tried, this one included. If you do not say, and keep no"
            " journal, 1,000 are assumed.",
            least=1,
        ),
    ]


class VerifyOptions(BacktestOptions, RunOptions, total=False):
    """The options of `verify_strategy` and `verify_agent`."""


class SearchOptions(BacktestOptions, total=False):
    """The options of `verify_grid` and `walk_forward`."""

    prior_trials: Annotated[
        int | None,
        Option(help="How many variants you tried before this search; 0 if none.", least=0),
    ]


def certified_options() -> tuple[list[str], dict[str, Any]]:
    """Return the options that a certificate records: the prober's, and the others' defaults."""
    options = {n: option for n, option in declared(VerifyOptions).items() if option.certified}
    probes = among(ProbeOptions, options)
    return list(probes), {n: option.default for n, option in options.items() if n not in probes}


@dataclass(frozen=True)
class Request:
    """Everything that one verification is asked to do, apart from the code to judge."""

    data: MarketData  # cut at `end`; `data.read_with` says how its file was read
    settings: Settings
    probing: ProbeSettings
    options: Mapping[str, Any]  # checked, with their defaults; the Engine's are in `settings` too
    trial_counter: TrialCounter
    claims: Mapping[str, float]
    vouched: Vouched
    holdout: int | None = None  # the position of its first bar
    moved_from: int | None = None  # the first scored bar, before trained_until moved it

    @classmethod
    def checked(
        cls,
        data: DataLike,
        fees: FeeModel,
        slippage: SlippageModel,
        given: Mapping[str, Any],
        kind: type = VerifyOptions,
    ) -> "Request":
        """Check the options against the TypedDict `kind`, and read the bars."""
        if kind is SearchOptions and "n_trials" in given:
            raise UsageError("A search counts its own trials. Give earlier ones as prior_trials=.")
        probing, options = _parsed(given, kind)
        settings = Settings.checked(options["initial_cash"], fees, slippage, among(Options, given))
        bars = as_market_data(data, options.get("keep_headers", False), settings.has_futures)
        return cls._of(*settings.applied_to(bars), probing, options)

    @classmethod
    def on(cls, data: MarketData, settings: Settings, given: Mapping[str, Any]) -> "Request":
        """Make a request for bars and settings that are already checked, from `RunOptions`."""
        return cls._of(data, settings, *_parsed(given, RunOptions))

    @classmethod
    def _of(
        cls,
        data: MarketData,
        settings: Settings,
        probing: ProbeSettings,
        options: Mapping[str, Any],
    ) -> "Request":
        earlier = (
            options["n_trials"] - 1 if options.get("n_trials") else options.get("prior_trials")
        )
        counter = TrialCounter(earlier, journal_for(options["journal"]))
        claims, vouched = checked_claims(options["claims"]), Vouched.of(options["vouch"])
        require_columns(vouched.columns, data.bar_table)
        request = cls(data, settings, probing, options, counter, claims, vouched)
        if probing.trained_until is not None:
            request = request.trained_until(probing.trained_until)
        holdout = holdout_start(options.get("holdout"), data, request.scored.start)
        return replace(request, holdout=holdout)

    def trained_until(self, cutoff: pd.Timestamp) -> "Request":
        """Return this request, changed to judge only the bars after `cutoff`."""
        start, index = first_after(cutoff, self.data.zone), self.data.index
        if start > index[-1]:
            raise UsageError(f"trained_until leaves no later bar to judge in {self.data}.")
        is_later = start > index[self.scored.start]
        settings = replace(self.settings, start=start) if is_later else self.settings
        probing = replace(self.probing, trained_until=cutoff)
        moved_from = self.scored.start if is_later else self.moved_from
        return replace(self, settings=settings, probing=probing, moved_from=moved_from)

    @property
    def scored(self) -> Window:
        return Window(self.settings.first_bar(self.data), len(self.data.timeline))

    @property
    def tested(self) -> Tested:
        return Tested(self.data, self.settings, self.holdout)

    def subject(self, source: Source) -> TradingSubject:
        rebalance = self.options.get("rebalance")
        given = source, rebalance, self.settings, Headers.of(self.data)
        options = {name: self.options[name] for name in ADAPTER_OPTIONS if self.options.get(name)}
        adapter = adapter_for(source)
        if adapter is not ScriptSubject and (unused := options.keys() - {"adapter"}):
            raise UsageError(f"{min(unused)}= is for a plain script or notebook. Leave it out.")
        subject = adapter(*given, model_files=self.probing.model_files, options=options)
        return subject.settled(self.data, self.probing)

    def evidence(self) -> Evidence:
        """Return the evidence that there is before any code has run."""
        return Evidence(
            self.data, self.probing, claims=self.claims, vouched=self.vouched, holdout=self.holdout
        )

    def trial(
        self, key: str, name: str, params: Mapping[str, Any], bars: Window, tuning: bool = False
    ) -> Trial:
        """Return the journal's record of one strategy, tried on these `bars`."""
        times, cutoff, holdout = self.data.timeline, None, None
        first, last = times[[bars.start, bars.stop - 1]].tolist()
        if self.moved_from is not None and bars.start <= self.scored.start:
            first, cutoff = int(times[self.moved_from]), int(times[self.scored.start])
        if self.holdout is not None and bars.stop > self.holdout:
            holdout = int(times[self.holdout])
        return Trial(key, name, plain(dict(params)), first, last, tuning, holdout, cutoff)


def _parsed(given: Mapping[str, Any], kind: type) -> tuple[ProbeSettings, Mapping[str, Any]]:
    probes = among(ProbeOptions, given)
    options = checked_options(kind, {n: value for n, value in given.items() if n not in probes})
    probing = replace(ProbeSettings.checked(probes), whole_table=bool(options.get("whole_table")))
    return probing, MappingProxyType(options | among(ProbeOptions, vars(probing)))


def checked_claims(claims: Mapping[str, Any] | None) -> dict[str, float]:
    """Return the claims as floats, in a fixed order, with the drawdown as a positive fraction."""
    if claims is None:
        return {}
    if not isinstance(claims, Mapping | pd.Series):
        raise UsageTypeError(f'claims must be a mapping such as {{"sharpe": 1.2}}, not {claims!r}.')
    given = dict(claims)
    for name in given:
        if name not in CLAIMS:
            close = difflib.get_close_matches(str(name).lower(), CLAIMS, n=1, cutoff=0.55)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise UsageError(f"Unknown claim {name!r}.{hint} The claims are {', '.join(CLAIMS)}.")
    return {name: _checked_claim(name, given[name]) for name in CLAIMS if name in given}


def _checked_claim(name: str, value: object) -> float:
    label = f"The claim {name}"
    if isinstance(value, str):
        raise UsageTypeError(
            f"{label} must be a number, such as {CLAIMS[name]}, not the text {value!r}."
        )
    number = float(to_number(value, label))
    if name == "max_drawdown":
        number = abs(number)  # engines differ on the sign, and it can only mean one thing
    # A drawdown of 1 could be 1% or everything, and read as everything it could never be false.
    if (name == "max_drawdown" and number >= 1) or (name == "total_return" and number < -1):
        raise UsageError(
            f"{label} is a fraction, and {value} looks like a percentage. "
            f"For {number:g}%, pass {number / 100:g}."
        )
    if name == "trades" and (number < 0 or not number.is_integer()):
        raise UsageError(f"{label} must be a whole number, zero or more, not {value}.")
    return number
