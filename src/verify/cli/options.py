"""The flags that `run` and `verify` share, declared once."""

import ast
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from backtester import (
    BpsCommission,
    FeeModel,
    FixedBpsSlippage,
    FlatCommission,
    MarketData,
    PerShareCommission,
    Shorting,
    UsageError,
)
from backtester.data.market import read_market_data
from backtester.money import to_number
from verify.judge import DEFAULT_CASH

Json = Annotated[bool, Option("--json", help="Print JSON alone on stdout.")]


def _number(help: str) -> Any:
    """Numbers arrive as text, so that they reach the ledger exactly."""
    return Option(help=help, metavar="NUMBER")


@dataclass(frozen=True)
class Backtest:
    strategy: Annotated[str, Argument(help="file.py, or file.py:name.")]
    data: Annotated[Path, Option(help="Prices: a CSV or Parquet file, or a folder of them.")]
    slippage_bps: Annotated[str, _number("Slippage on every fill, in basis points.")]
    fee_bps: Annotated[str | None, _number("Commission, in basis points.")] = None
    fee_flat: Annotated[str | None, _number("Or: commission per fill.")] = None
    fee_per_share: Annotated[str | None, _number("Or: commission per share.")] = None
    cash: Annotated[str, _number("Starting cash.")] = str(DEFAULT_CASH)
    param: Annotated[
        list[str] | None, Option(help="A parameter; repeat for more.", metavar="NAME=VALUE")
    ] = None
    symbol: Annotated[str | None, Option(help="Name for a file with no symbol column.")] = None
    column: Annotated[
        list[str] | None,
        Option(help="A column by header or number; repeat for more.", metavar="ROLE=HEADER"),
    ] = None
    dayfirst: Annotated[
        bool | None, Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")
    ] = None
    date_format: Annotated[str | None, Option(help="Such as %y%m%d.")] = None
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")] = None
    encoding: Annotated[str | None, Option(help="Such as cp1252.")] = None
    timezone: Annotated[str | None, Option(help="The market's zone, such as Asia/Tokyo.")] = None
    stamps: Annotated[
        str | None, Option(help="The end of an intraday bar that its time names: open or close.")
    ] = None
    adjust: Annotated[bool, Option("--adjust", help="Scale prices to the adjusted close.")] = False
    keep_headers: Annotated[
        bool, Option("--keep-headers", help="Give the code the file's headers and a time index.")
    ] = False
    start: Annotated[str | None, Option(help="First date to trade and score.")] = None
    end: Annotated[str | None, Option(help="Last date.")] = None
    warmup: Annotated[int, Option(help="Bars that are readable, but not traded.")] = 0
    rebalance: Annotated[
        str | None, Option(help="For a signal: daily, weekly, monthly or a number of bars.")
    ] = None
    fractional: Annotated[
        bool | None, Option(help="Trade fractions of a share. By default only signals do.")
    ] = None
    borrow_bps: Annotated[str | None, _number("Allow shorts, at this yearly fee.")] = None
    gross_limit: Annotated[str | None, _number("Most longs plus shorts, over equity.")] = None
    baseline: Annotated[str | None, Option(help="Symbol to buy and hold for comparison.")] = None
    risk_free: Annotated[float, Option(help="Yearly rate: 0.04 for 4%.")] = 0.0
    on_reject: Annotated[str, Option(help="For a refused order: raise or record.")] = "raise"

    def market_data(self) -> MarketData:
        spellings = "dayfirst", "date_format", "decimal", "encoding"
        names = "symbol", *spellings, "timezone", "stamps", "adjust", "keep_headers"
        options = {name: getattr(self, name) for name in names}
        columns = dict(map(_role_and_header, self.column or ()))
        return read_market_data(self.data, columns=columns, **options)

    def params(self) -> dict[str, Any]:
        return dict(map(_name_and_value, self.param or ()))

    def schedule(self) -> Any:
        return int(self.rebalance) if str(self.rebalance).isdecimal() else self.rebalance  # type: ignore[arg-type]

    def costs(self) -> dict[str, Any]:
        slippage = FixedBpsSlippage(to_number(self.slippage_bps, "--slippage-bps"))
        cash = to_number(self.cash, "--cash")
        return {"initial_cash": cash, "fees": self._fees(), "slippage": slippage}

    def options(self) -> Any:
        names = "start", "end", "warmup", "fractional", "baseline", "risk_free", "on_reject"
        return {"shorting": self._shorting(), **{name: getattr(self, name) for name in names}}

    def _fees(self) -> FeeModel:
        flags: Sequence[tuple[str, str | None, Callable[[Any], FeeModel]]] = (
            ("--fee-bps", self.fee_bps, BpsCommission),
            ("--fee-flat", self.fee_flat, FlatCommission),
            ("--fee-per-share", self.fee_per_share, PerShareCommission),
        )
        given = [model(to_number(value, flag)) for flag, value, model in flags if value is not None]
        if len(given) != 1:
            raise UsageError(
                "Costs are required: give one of --fee-bps, --fee-flat, --fee-per-share."
            )
        return given[0]

    def _shorting(self) -> Shorting | None:
        if self.borrow_bps is not None:
            return Shorting(self.borrow_bps, self.gross_limit or 1)
        if self.gross_limit is not None:
            raise UsageError("--gross-limit is for shorting, which needs --borrow-bps too.")
        return None


def _role_and_header(text: str) -> tuple[str, str]:
    role, equals, header = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--column takes ROLE=HEADER, such as close=Last, not {text!r}.")
    return role, header


def _name_and_value(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not name.isidentifier():
        raise UsageError(f"--param takes NAME=VALUE, such as fast=10, not {text!r}.")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return name, value


def with_backtest_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's first argument, a Backtest, into flags."""
    shared = inspect.signature(Backtest).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def with_flags(**flags: Any) -> None:
        command(Backtest(**{name: flags.pop(name) for name in shared}), **flags)

    parameters = [*shared.values(), *own]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags
