"""The flags that commands share, and how their text becomes the values of Python keywords."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from backtester import (
    BpsCommission,
    FeeModel,
    FixedBpsSlippage,
    FlatCommission,
    Margin,
    MarketData,
    PerShareCommission,
    Shorting,
    UsageError,
)
from backtester.core.money import not_negative, positive, to_number
from backtester.core.options import Option, declared
from backtester.data.files import ReadOptions
from backtester.execution import AShares
from backtester.markets.instruments import futures_in
from verify.assumptions.vouching import SPREAD
from verify.certificates.terms import ReadingOptions
from verify.cli.flags import Argument, Flags
from verify.cli.input_files import actions_in, read_instruments, read_limits, risk_free_of
from verify.subjects.options import WorkerOptions

YEARS = range(1900, 2101)
FORMATS = "dayfirst", "date_format", "decimal"
ISOLATION = "timeout", "max_memory_mb", "sandbox"
# A command runs the user's code in a worker by default. These are its timeouts, in seconds.
PROBE_TIMEOUT, RUN_TIMEOUT = 120.0, 3600.0

Params = Annotated[list[str] | None, Option(help="A parameter of the code.", metavar="NAME=VALUE")]
ModelFiles = Annotated[list[Path] | None, declared(WorkerOptions)["model_files"]]
ActionsFile = Annotated[Path | None, Option(help="Splits, dividends, delistings, as a table.")]
InstrumentsFile = Annotated[Path | None, Option(help="Futures and perpetuals, as a TOML file.")]
LimitsFile = Annotated[Path | None, Option(help="Risk limits, as a TOML file.")]
StrategyFile = Annotated[
    str, Argument(help="The strategy's file, a script, a notebook, or file.py:name.")
]
ProfileName = Annotated[
    str, Option(help="Whose tool names and formats to use: probation, robinhood or alpaca.")
]
TrialsFrom = Annotated[
    list[str] | None,
    Option(help="Count a tracker's trials: optuna:STORAGE#STUDY or mlflow:URI#EXPERIMENT."),
]
Json = Annotated[bool, Option("--json", help="Print only JSON on stdout.")]


def _number(help: str) -> Any:
    """Declare a flag whose number stays text, so that it reaches the ledger exactly."""
    return Option(help=help, metavar="NUMBER")


@dataclass(frozen=True)
class Prices:
    data: Annotated[
        Path | None, Option(help="Prices: a CSV, Parquet, Feather, xlsx or JSON file, or a folder.")
    ] = None
    reading: Annotated[ReadingOptions, Flags()] = field(default_factory=ReadingOptions)

    def market_data(self, instruments: object = None) -> MarketData:
        if self.data is None:
            raise UsageError("Give the prices with --data FILE.")
        signed: Any = {"negative_prices": bool(futures_in(instruments))}
        return MarketData.from_csv(self.data, **signed | keywords(self.reading))


@dataclass(frozen=True)
class ModelFlags:
    """The flags that stand for the Engine's objects: costs, limits, rules and tables."""

    slippage_bps: Annotated[str | None, _number("Slippage, in basis points. Required.")] = None
    fee_bps: Annotated[str | None, _number("Commission, in basis points.")] = None
    fee_flat: Annotated[str | None, _number("Instead: commission for each fill.")] = None
    fee_per_share: Annotated[str | None, _number("Instead: commission for each share.")] = None
    borrow_bps: Annotated[
        str | None, _number("Allow shorts, at this yearly fee in basis points.")
    ] = None
    gross_limit: Annotated[
        str | None, _number("The cap on longs plus shorts, as a multiple of equity.")
    ] = None
    leverage: Annotated[
        str | None, _number("Trade on margin, with positions up to this multiple of equity.")
    ] = None
    margin_rate: Annotated[
        str | None, _number("Yearly interest on the margin loan, such as 0.06.")
    ] = None
    maintenance: Annotated[
        str | None, _number("The maintenance margin, as a fraction of the positions, such as 0.25.")
    ] = None
    instruments: InstrumentsFile = None
    limits: LimitsFile = None
    rules: Annotated[
        str | None, Option(help="Apply a market's trading rules. The only one is a-shares.")
    ] = None
    actions: ActionsFile = None
    risk_free: Annotated[
        str | None,
        Option(
            help="The yearly risk-free rate (0.04 for 4%), or a file of dates and rates.",
            metavar="RATE|FILE",
        ),
    ] = None

    def options(self, prices: Prices) -> dict[str, Any]:
        formats = for_tables(prices.reading)
        if self.slippage_bps is None:
            has_fee = (self.fee_bps, self.fee_flat, self.fee_per_share) != (None, None, None)
            example = "--slippage-bps 5" if has_fee else "--fee-bps 1 --slippage-bps 5"
            raise UsageError(f"Costs are required. Give them in basis points, as in {example}.")
        return {
            "slippage": FixedBpsSlippage(cost(self.slippage_bps, "--slippage-bps")),
            "fees": self._fees(),
            "shorting": self._shorting(),
            "margin": self._margin(),
            "instruments": self.instruments and read_instruments(self.instruments, formats),
            "limits": read_limits(self.limits) if self.limits is not None else None,
            "rules": self._rules(),
            "actions": actions_in(self.actions, formats) if self.actions else None,
            "risk_free": None if self.risk_free is None else risk_free_of(self.risk_free, formats),
        }

    def _fees(self) -> FeeModel:
        flags: Sequence[tuple[str, str | None, Callable[[Any], FeeModel]]] = (
            ("--fee-bps", self.fee_bps, BpsCommission),
            ("--fee-flat", self.fee_flat, FlatCommission),
            ("--fee-per-share", self.fee_per_share, PerShareCommission),
        )
        given = [model(cost(value, flag)) for flag, value, model in flags if value is not None]
        if len(given) != 1:
            fault = "There is more than one commission" if given else "Costs are required"
            raise UsageError(f"{fault}: give one of --fee-bps, --fee-flat, --fee-per-share.")
        return given[0]

    def _rules(self) -> AShares | None:
        if self.rules is None:
            return None
        if self.rules.lower() not in ("a-shares", "ashares"):
            raise UsageError(f"--rules takes a-shares, not {self.rules!r}. Pass others in Python.")
        return AShares()

    def _margin(self) -> Margin | None:
        if self.leverage is not None and self.margin_rate is not None:
            return Margin(self.leverage, self.margin_rate, self.maintenance)
        if (self.leverage, self.margin_rate, self.maintenance) != (None, None, None):
            raise UsageError("A margin account needs both --leverage and --margin-rate.")
        return None

    def _shorting(self) -> Shorting | None:
        if self.borrow_bps is not None:
            return Shorting(self.borrow_bps, self.gross_limit or f"{self.leverage or 1}x")
        if self.gross_limit is not None:
            raise UsageError("--gross-limit is for shorting, which needs --borrow-bps too.")
        return None


def for_tables(reading: Mapping[str, Any]) -> ReadOptions:
    """Return the price file's options that also apply to other tables, such as --actions."""
    return ReadOptions(**{n: reading[n] for n in (*FORMATS, "encoding") if n in reading})


def keywords(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the values of a group of `Flags` into those of the Python keywords."""
    readers: dict[str, Callable[[Any], Any]] = {
        "timeout": lambda seconds: seconds or None,
        "initial_cash": lambda text: positive(to_number(text, "--cash"), "--cash"),
        "rebalance": lambda text: int(text) if text.isdecimal() else text,
        "claims": lambda texts: parsed_params(texts, "--claim"),
        "vouch": lambda texts: dict(map(_vouched, texts)),
        "holdout": _holdout,
        "columns": lambda texts: _once_each(map(_role_and_header, texts), "--column"),
        "bar_length": _bar_lengths,
    }
    return {n: readers[n](value) if n in readers else value for n, value in flags.items()}


def _vouched(text: str) -> tuple[str, str | bool]:
    """Parse one --vouch. A column's name may hold an equals sign, so only spread takes a value."""
    name, _, bps = text.partition("=")
    return (name, bps) if name == SPREAD and bps else (text, True)


def length_of(text: str) -> Any:
    value = literal(text.strip())
    return value if type(value) in (int, float) else text


def _holdout(text: str) -> Any:
    if bars := re.fullmatch(r"(\d+) *bars", text.strip()):
        return int(bars[1])
    if type(length := length_of(text)) is int and length in YEARS:
        raise UsageError(
            f"--holdout {length} could be a year or a number of bars. "
            f"Write {length}-01-01, or {length}bars."
        )
    return length


def _bar_lengths(texts: list[str]) -> str | dict[str, str] | None:
    parts = (text.rpartition("=") for text in texts)  # EURUSD=X is a symbol
    pairs = ((symbol.strip() or "every symbol", length.strip()) for symbol, _, length in parts)
    lengths = _once_each(pairs, "--bar-length")
    if "every symbol" in lengths and len(lengths) > 1:
        raise UsageError("--bar-length takes one LENGTH for all, or SYMBOL=LENGTH for each.")
    return lengths.get("every symbol", lengths or None)


def _role_and_header(text: str) -> tuple[str, str]:
    role, equals, header = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--column takes ROLE=HEADER, such as close=Last, not {text!r}.")
    return role, header


def parsed_params(texts: list[str] | None, flag: str = "--param") -> dict[str, Any]:
    given = _once_each((assignment(text, flag) for text in texts or ()), flag)
    return {name: literal(value) for name, value in given.items()}


def _once_each(pairs: Iterable[tuple[str, str]], flag: str) -> dict[str, str]:
    given: dict[str, str] = {}
    for name, value in pairs:
        if given.setdefault(name, value) != value:
            raise UsageError(f"{flag} gives {name} as both {given[name]} and {value}. Keep one.")
    return given


def cost(text: str, flag: str) -> Decimal:
    """Check a cost here, since the model's own error would not name the flag."""
    return not_negative(to_number(text, flag), flag)


def assignment(text: str, flag: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not name.isidentifier():
        raise UsageError(f"{flag} takes NAME=VALUE, not {text!r}.")
    return name, value


def literal(text: str) -> Any:
    """Read the text as a Python literal. If it is none, return it as it is."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
