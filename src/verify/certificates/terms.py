"""Write settings, parameters and the reader's options into a certificate, and read them back."""

import ast
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from backtester import (
    BpsCommission,
    FixedBpsSlippage,
    FlatCommission,
    Future,
    Margin,
    MarketData,
    Perpetual,
    PerShareCommission,
    Published,
    RiskLimits,
    Shorting,
    SquareRootSlippage,
    UsageError,
)
from backtester.core.options import Option, among, checked_options
from backtester.data.bar_times import BarLength
from backtester.data.files import ReadKeywords
from backtester.data.market import DataLike, as_market_data
from backtester.execution import AShares
from backtester.markets.funding import Funding
from backtester.markets.instruments import Contract, as_contracts
from backtester.settings import Settings
from verify.certificates.certificate import CertificateError
from verify.identity.documents import fields_of, native, plain
from verify.identity.hashes import column_digest, digest, sha256_of

# `recheck` and the gate rebuild these models from the fields that a certificate records.
COST_MODELS = (BpsCommission, FlatCommission, PerShareCommission)
OUR_MODELS = (*COST_MODELS, FixedBpsSlippage, SquareRootSlippage, RiskLimits, Shorting, AShares)
REBUILT = {kind.__name__: kind for kind in (*OUR_MODELS, Margin, Future, Perpetual)}
MODEL_SETTINGS = ("fees", "slippage", "limits", "shorting", "margin", "rules")
LAST_MOVES = 10
NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class ReadingOptions(ReadKeywords, total=False):
    """The options of `MarketData.from_csv`."""

    bar_length: Annotated[
        BarLength | None,
        Option(
            help="How long a bar lasts, such as 6h30min.",
            metavar="[SYMBOL=]LENGTH",
            takes=dict[str, str],
        ),
    ]
    keep_headers: Annotated[bool, Option(help="Give the code the file's headers and a time index.")]


def recorded_reading(data: MarketData) -> dict[str, Any]:
    """Return the options that the bars' file was read with, as JSON, less those left unset."""
    # dayfirst=False says that the month comes first. Any other false value is a default.
    options = data.read_with.items()
    return {n: _as_json(v) for n, v in options if v or (n == "dayfirst" and v is not None)}


def _as_json(value: object) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _as_json(item) for name, item in value.items()}
    return native(value) if isinstance(native(value), int | str) else str(value)


def reading_of(document: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the reader's options that a certificate records, overridden by those `given`."""
    recorded = checked_options(ReadingOptions, document["about"].get("read_with", {}))
    options = *recorded.items(), *among(ReadingOptions, given).items()
    return {name: value for name, value in options if value is not None}


def bars_for(document: Mapping[str, Any], data: DataLike, given: Mapping[str, Any]) -> MarketData:
    """Read a file as the certified one was read. A table that is already in memory is kept."""
    futures = "instruments" in document["inputs"]["settings"]
    if isinstance(data, str | os.PathLike):
        reading: Any = {"negative_prices": futures} | reading_of(document, given)
        return MarketData.from_csv(data, **reading)
    if unused := among(ReadingOptions, given).keys() - {"keep_headers"}:
        raise UsageError(f"{min(unused)}= is for reading a file. Pass it to MarketData instead.")
    return as_market_data(data, given.get("keep_headers", False), futures)


def last_moves(data: MarketData) -> list[int]:
    """Return a lone symbol's last moves in bps. Its name may change, so these tell its market."""
    (bars, *others) = data.by_symbol.values()
    closes = bars.values["close"][-LAST_MOVES - 1 :] + bars.lift
    return [] if others else [round(move * 10_000) for move in closes[1:] / closes[:-1] - 1]


def recorded_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings as JSON. Unset ones are left out, so a new option changes no old id."""
    tables = {name: _table_digest(table) for name, table in settings.tables.items()}
    actions = sha256_of(plain(settings.actions.given)) if settings.actions.given else None
    fields = fields_of(settings, skip=("actions", "tables", "instruments"))
    fields |= {"actions": actions, "tables": tables or None}
    fields["instruments"] = recorded_instruments(settings) or None
    return {name: value for name, value in fields.items() if value is not None}


def recorded_instruments(settings: Settings) -> dict[str, Any]:
    """Return each contract's terms as JSON, with only a hash of any funding."""
    recorded = {}
    for symbol, contract in (settings.instruments or {}).items():
        kind = Future if isinstance(contract, Future) else Perpetual
        recorded[symbol] = {"type": kind.__name__, **fields_of(contract, skip=["funding"])}
        if isinstance(contract, Perpetual):
            recorded[symbol]["funding"] = digest([contract.funding.times, contract.funding.rates])
    return recorded


def rebuilt_instruments(
    recorded: Any, funding: Mapping[str, Funding] | None = None
) -> dict[str, Contract] | None:
    """Rebuild the contracts that `recorded_instruments` wrote, with this funding or with none."""
    if recorded is None:
        return None
    if not isinstance(recorded, dict) or not all(isinstance(r, dict) for r in recorded.values()):
        raise CertificateError("The certificate's instruments cannot be read. Verify again.")
    rates = {s: (funding or {}).get(s, Funding.none()) for s in funded_symbols(recorded)}
    return {s: rebuilt(r | {"funding": rates[s]} if s in rates else r) for s, r in recorded.items()}


def other_contracts(certified: object, given: object) -> Iterator[str]:
    """Yield a reason if the contracts differ by more than what later bars bring."""
    was, now = (
        {symbol: each.undated() for symbol, each in (as_contracts(instruments) or {}).items()}
        for instruments in (certified, given)
    )
    if was != now:
        yield "Only the funding, rolls and expiry in instruments= may differ from those certified."


def require_funding(settings: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse to rerun a certificate's perpetuals without their funding."""
    if funded_symbols(settings.get("instruments")) and "instruments" not in given:
        raise only_hashed("instruments", " (--instruments)")


def funded_symbols(recorded: Mapping[str, Any] | None) -> list[str]:
    return [symbol for symbol, terms in (recorded or {}).items() if "funding" in terms]


def _table_digest(table: Published) -> str:
    """Hash a published table. Its times are hashed as parsed, since a CSV holds them as text."""
    columns = [
        [str(name), column_digest(column)]
        for name, column in table.frame.items()
        if name != table.at
    ]
    timed = table.wall_times != table.wall_times.normalize()  # a bare date has no zone
    instants = table.instants[timed] if table.instants is not None and timed.any() else None
    return digest([columns, table.wall_times, instants, table.at, table.key])


def rebuilt(recorded: Any) -> Any:
    """Rebuild one of `OUR_MODELS` from its fields. Return None for a user's own class."""
    if (
        not isinstance(recorded, dict)
        or str(recorded.get("type")) not in REBUILT
        or "sha256" in recorded
    ):
        return None
    fields = {name: value for name, value in recorded.items() if name != "type"}
    try:
        kind = REBUILT[recorded["type"]]
        return getattr(kind, "restored", kind)(**fields)
    except (TypeError, ValueError) as error:
        raise CertificateError(
            f"The certificate's {recorded['type']} cannot be read ({error}). Verify again, or "
            "upgrade Probation if a later one issued it."
        ) from None


def rebuilt_models(settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the cost models, limits and rules of a certificate's settings, or None where unset.

    One that is recorded only as a hash is left out. It must be `given`, as must any tables.
    """
    models = {name: rebuilt(settings.get(name)) for name in MODEL_SETTINGS}
    hashed = [n for n in (*MODEL_SETTINGS, "tables") if n in settings and models.get(n) is None]
    if missing := [name for name in hashed if given.get(name) is None]:
        raise only_hashed(missing[0])
    models["instruments"] = rebuilt_instruments(settings.get("instruments"))
    return {name: model for name, model in models.items() if name not in hashed}


def only_hashed(name: str, flag: str = "") -> UsageError:
    return UsageError(f"The certificate has only a hash of its {name}. Pass {name}={flag} too.")


def ordered(variants: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{name: native(each[name]) for name in sorted(each)} for each in variants]


def as_literal(value: object) -> str | None:
    """Return the value's repr if that reads back the same. JSON would turn a tuple into a list."""
    try:
        text = repr(value)
        return text if digest(ast.literal_eval(text)) == digest(value) else None
    except Exception:  # the user's own __repr__ may raise anything
        return None


def from_literal(text: str | None) -> Any:
    try:
        return ast.literal_eval(text or "None")
    except NOT_A_LITERAL:
        return None
