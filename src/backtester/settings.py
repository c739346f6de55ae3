"""A run's arguments, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Literal, TypedDict, cast

import numpy as np
import pandas as pd

from backtester.accounting.interest import Rates, RatesLike, to_rates, within
from backtester.core.errors import UsageError, UsageTypeError
from backtester.core.money import (
    ONE,
    SMALLEST_FRACTION,
    WEIGHT_NOISE,
    Exact,
    Number,
    exact,
    positive,
    to_count,
    to_exact,
    to_number,
)
from backtester.core.options import Option, checked_options
from backtester.core.times import DAY, TimeLike, format_time, in_zone, nanos_of, to_timestamp
from backtester.data import MarketData
from backtester.data.action_schedule import ActionSchedule
from backtester.data.action_table import as_actions
from backtester.data.actions import Actions, ActionsLike, Delisting, Dividend
from backtester.data.calendar import calendar_name
from backtester.data.published import Published, PublishedRows, as_tables
from backtester.markets.ashares import AShares, board_of
from backtester.markets.fees import FeeModel
from backtester.markets.instruments import Contract, Future, Perpetual, as_contracts, futures_in
from backtester.markets.margin import AccountTerms, Margin
from backtester.markets.rules import MarketRules, lot_of
from backtester.markets.slippage import SlippageModel
from backtester.risk import RiskLimits, Shorting

DELIST_AFTER = 5


class Options(TypedDict, total=False):
    """What the Engine and the verifier take besides cash and costs. See `Engine` for each."""

    limits: Annotated[RiskLimits | None, "The RiskLimits that every order must keep to."]
    rules: Annotated[MarketRules | None, "The market's trading rules, such as AShares()."]
    shorting: Annotated[Shorting | None, "A Shorting, to allow short sales and set their fee."]
    margin: Annotated[Margin | None, "A Margin, to buy shares with borrowed money."]
    instruments: Annotated[
        Mapping[str, Future | Perpetual] | None, "A Future or a Perpetual by symbol."
    ]
    fractional: Annotated[
        bool | None, Option(help="Trade fractions of a share. By default signals and agents do.")
    ]
    volume_cap: Annotated[
        Number | None,
        Option(
            help="The largest fraction of a bar's volume to trade, such as 0.1.", takes=float | str
        ),
    ]
    calendar: Annotated[
        str | None, Option(help="The exchange's calendar, such as XNYS.", check=calendar_name)
    ]
    actions: Annotated[ActionsLike | None, "The splits, dividends and delistings of raw prices."]
    delist_after: Annotated[
        int | None, "Trading days with no bar after which a symbol counts as delisted."
    ]
    tables: Annotated[
        Mapping[str, Published | tuple[pd.DataFrame, str]] | None,
        "Published tables, such as news or filings, by name.",
    ]
    baseline: Annotated[
        str | Mapping[str, Number] | None,
        Option(help="Symbol to buy and hold for comparison.", takes=str),
    ]
    risk_free: Annotated[
        "RatesLike | None", "The yearly risk-free rate (0.04 for 4%), or a Series of rates by date."
    ]
    start: Annotated[TimeLike | None, Option(help="First date to trade and score.", takes=str)]
    end: Annotated[TimeLike | None, Option(help="Last date to trade and score.", takes=str)]
    warmup: Annotated[
        int, Option(help="The number of first bars to read but not trade.", default=0, least=0)
    ]
    on_reject: Annotated[
        Literal["raise", "record"],
        Option(help="On a refused order, stop the run (raise) or go on (record).", default="raise"),
    ]


@dataclass(frozen=True)
class Settings:
    """A run's cash, costs and options. Build one with `checked`."""

    initial_cash: Decimal
    fees: FeeModel
    slippage: SlippageModel
    limits: RiskLimits | None
    shorting: Shorting | None
    fractional: bool | None  # None means that only a signal trades fractions
    volume_cap: Decimal | None
    actions: Actions
    delist_after: int | None
    tables: Mapping[str, Published]
    baseline: Mapping[str, Decimal] | None
    risk_free: Rates
    start: pd.Timestamp | None
    end: pd.Timestamp | None
    warmup: int
    on_reject: str
    rules: MarketRules | None = None
    calendar: str | None = None
    margin: Margin | None = None
    instruments: Mapping[str, Contract] | None = None
    splits_contracts: Literal[True] | None = None  # a baseline holds fractions of a future

    def __post_init__(self) -> None:
        """Turn shorting off where the market forbids it, even if a signal has turned it on."""
        if self.rules is not None and not self.rules.allows_shorting:
            self.__dict__.update(shorting=None)

    @classmethod
    def checked(
        cls, initial_cash: Exact, fees: FeeModel, slippage: SlippageModel, options: Options
    ) -> "Settings":
        options = cast(Options, checked_options(Options, options))
        _require(fees, FeeModel, "fees", "BpsCommission(1)")
        _require(slippage, SlippageModel, "slippage", "FixedBpsSlippage(5)")
        if (shorting := options.get("shorting")) is not None:
            _require(shorting, Shorting, "shorting", "Shorting(borrow_bps=100, gross_limit=1)")
        if (margin := options.get("margin")) is not None:
            _require(margin, Margin, "margin", 'Margin(leverage=2, rate="0.06")')
        if (limits := options.get("limits")) is not None:
            _require(limits, RiskLimits, "limits", "RiskLimits(max_drawdown=0.2)")
        if (delist_after := options.get("delist_after", DELIST_AFTER)) is not None:
            delist_after = to_count(delist_after, "delist_after", least=1)
        if (on_reject := options["on_reject"]) not in ("raise", "record"):
            raise UsageError(f'on_reject must be "raise" or "record", not {on_reject!r}.')
        start, end = options.get("start"), options.get("end")
        return cls(
            initial_cash=positive(to_exact(initial_cash, "initial_cash"), "initial_cash"),
            fees=fees,
            slippage=slippage,
            limits=limits,
            shorting=shorting,
            volume_cap=_volume_cap(options.get("volume_cap")),
            actions=as_actions(options.get("actions")),
            delist_after=delist_after,
            tables=as_tables(options.get("tables")),
            fractional=_fractional(options),
            baseline=_baseline_weights(options.get("baseline")),
            risk_free=to_rates(options.get("risk_free")),
            start=None if start is None else to_timestamp(start, "start"),
            end=None if end is None else to_timestamp(end, "end"),
            warmup=options["warmup"],
            on_reject=on_reject,
            rules=_rules(options),
            calendar=options["calendar"],
            margin=margin,
            instruments=as_contracts(options.get("instruments")),
        )

    def applied_to(self, data: MarketData) -> tuple[MarketData, "Settings"]:
        """Return the bars cut at `end`, and these settings with the price file's own actions."""
        settings = replace(self, actions=self.actions.with_stated(data))
        data = settings._cut(data).on_calendar(self.calendar)
        if isinstance(self.risk_free, Mapping):
            scored = data.index[self.first_bar(data) :]
            settings = replace(settings, risk_free=within(self.risk_free, scored))
        return data, settings.with_funding_of(data)

    def with_funding_of(self, data: MarketData) -> "Settings":
        """Return these settings with only the funding that falls due on these bars."""
        contracts = {
            symbol: each.changed(funding=each.funding.during(data, symbol))
            for symbol, each in (self.instruments or {}).items()
            if isinstance(each, Perpetual)
        }
        return replace(self, instruments={**(self.instruments or {}), **contracts} or None)

    @property
    def has_futures(self) -> bool:
        return bool(futures_in(self.instruments))

    @property
    def account_terms(self) -> AccountTerms:
        return AccountTerms(self.shorting, self.margin, self.instruments or {})

    def schedule(self, data: MarketData) -> ActionSchedule:
        """Place the corporate actions on the bars.

        China states a dividend per share held before the same day's bonus issue, so for its symbols
        the dividend comes first.
        """
        in_china = isinstance(self.rules, AShares)
        given = (action for action in self.actions.given if isinstance(action, Dividend))
        symbols = {a.symbol for a in given if in_china or board_of(a.symbol)}
        return ActionSchedule(self.actions, data, self.delist_after, dividends_first=symbols)

    def _cut(self, data: MarketData) -> MarketData:
        """Check these settings against the bars, and return the bars up to `end`."""
        self.actions.require_applicable(data)
        # Built here only to raise their errors early, so that the strategy is not blamed for them.
        self.schedule(data)
        for name, table in self.tables.items():
            PublishedRows(name, table, data)
        if self.rules is not None:
            for symbol in data.symbols:
                lot_of(self.rules, symbol)
        if self.volume_cap and all(
            np.isnan(t.values["volume"]).all() for t in data.by_symbol.values()
        ):
            raise UsageError("volume_cap needs a volume column, and these bars have none.")
        if self.end is not None:
            end = in_zone(self.end, data.zone)
            # A bare date takes in the whole of that day.
            last = nanos_of(end) + (DAY - 1 if end == end.normalize() else 0)
            if last < data.timeline[0]:
                raise UsageError(f"end={format_time(end)} is before the first bar of {data}.")
            data = data.until(min(last, int(data.timeline[-1])))
        if self.first_bar(data) >= len(data.timeline):
            raise UsageError(f"start and warmup leave no bar to trade in {data}.")
        if unknown := set(self.baseline or ()) - set(data.symbols):
            raise UsageError(f"baseline names {min(unknown)!r}, which is not in {data}.")
        self._require_fitting_instruments(data)
        return data

    def _require_fitting_instruments(self, data: MarketData) -> None:
        contracts = self.instruments or {}
        if unknown := contracts.keys() - set(data.symbols) - data.unlisted:
            remedy = " Name its bars with MarketData(bars, symbol=...)." * (len(data.symbols) == 1)
            raise UsageError(f"instruments names {min(unknown)!r}, which is not in {data}.{remedy}")
        for action in self.actions.all:
            if action.symbol in contracts and not isinstance(action, Delisting):
                kind = type(action).__name__.lower()
                raise UsageError(f"{action.symbol} is a contract, which has no {kind}. Remove it.")
        for symbol, bars in data.by_symbol.items():
            contract = contracts.get(symbol)
            if bars.lift and not isinstance(contract, Future):
                first = data.timeline.searchsorted(bars.times[(bars.values["low"] <= 0).argmax()])
                raise UsageError(
                    f"{symbol} has a price at or below zero on {format_time(data.index[first])}. "
                    "Correct that bar, or if it is a future, give it a Future in instruments=."
                )
            if isinstance(contract, Perpetual):
                contract.funding.require_covering(data, symbol, self.first_bar(data))

    def until(self, data: MarketData) -> "Settings":
        """Return these settings without the actions, funding and rows from after the last bar."""
        tables = {name: table.until(name, data) for name, table in self.tables.items()}
        cut = replace(self, actions=self.actions.until(data), tables=tables, end=None)
        return cut.with_funding_of(data)

    @property
    def lot(self) -> Decimal:
        """The smallest quantity that the engine itself will trade."""
        return SMALLEST_FRACTION if self.fractional else ONE

    def first_bar(self, data: MarketData) -> int:
        """The position of the first bar that is traded and scored."""
        if self.start is None:
            return self.warmup
        start = nanos_of(in_zone(self.start, data.zone))
        return max(self.warmup, int(data.timeline.searchsorted(start)))


def _require(value: object, kind: type, name: str, example: str) -> None:
    if isinstance(value, type) or not isinstance(value, kind):
        raise UsageTypeError(f"{name} must be a {kind.__name__} such as {example}, not {value!r}.")


def _rules(options: Options) -> MarketRules | None:
    if (rules := options.get("rules")) is None:
        return None
    _require(rules, MarketRules, "rules", "AShares()")
    name = type(rules).__name__
    if options.get("instruments"):
        raise UsageError(f"{name} is for shares. Leave out instruments=, or rules=.")
    if options.get("fractional"):
        raise UsageError(f"{name} trades whole shares. Leave out fractional=True, or rules=.")
    if options.get("shorting") and not rules.allows_shorting:
        raise UsageError(f"{name} allows no short sales. Leave out shorting=, or rules=.")
    return rules


def _fractional(options: Options) -> bool | None:
    if (fractional := options.get("fractional")) not in (None, True, False):
        raise UsageTypeError(f"fractional is True or False, not {fractional!r}.")
    if options.get("rules") is not None:
        return False
    return None if fractional is None else bool(fractional)


def _volume_cap(value: Number | None) -> Decimal | None:
    if value is not None and not 0 < to_number(value, "volume_cap") <= 1:
        raise UsageError(f"volume_cap is a share of a bar's volume (0.1 for 10%), not {value}.")
    return None if value is None else to_number(value, "volume_cap")


@exact
def _baseline_weights(baseline: object) -> dict[str, Decimal] | None:
    if baseline is None:
        return None
    if isinstance(baseline, str):
        return {baseline: ONE}
    if not isinstance(baseline, Mapping | pd.Series) or not len(baseline):
        raise UsageTypeError(f"baseline must be a symbol or weights by symbol, not {baseline!r}.")
    weights = {str(s): to_number(w, "A baseline weight") for s, w in baseline.items()}
    if min(weights.values()) < 0 or sum(weights.values()) > WEIGHT_NOISE:
        raise UsageError("baseline weights must not be negative, and must sum to 1 or less.")
    return weights
