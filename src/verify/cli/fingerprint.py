"""`probation fingerprint`."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import pandas as pd

from backtester import BpsCommission, FixedBpsSlippage, MarketData, UsageError
from backtester.core.options import Option
from backtester.core.paths import to_path
from backtester.core.writing import write_atomically
from backtester.data.errors import DataError
from backtester.data.files import ReadKeywords, ReadOptions, records
from backtester.data.files.headers import meaning
from verify import fingerprints as studies
from verify.cli.console import CANNOT_JUDGE, FINDING, answer, working
from verify.cli.flags import Flags
from verify.cli.input_files import noted
from verify.cli.options import FORMATS, Json, cost
from verify.cli.outputs import require_writable
from verify.fingerprints import Diagnosis, Study, run_study, synthetic_market
from verify.fingerprints.tables import checked_table, heading_of

EXIT_CODES = {"strong": FINDING, "moderate": FINDING, "not assessed": CANNOT_JUDGE}
PICTURES = ".png", ".svg", ".pdf"


@dataclass(frozen=True)
class Files:
    prices: Annotated[
        Path | None, Option("--data", help="Daily prices. By default, a synthetic market.")
    ] = None
    filings: Annotated[
        Path | None, Option(help="A table of filings: symbol, period_end, filed and the figures.")
    ] = None
    members: Annotated[
        Path | None, Option(help="A table of index membership: symbol, start, end.")
    ] = None
    delistings: Annotated[
        Path | None, Option(help="A table of returns after the last close: symbol, return.")
    ] = None
    sectors: Annotated[
        Path | None, Option(help="A table of symbol and sector, to rank within sectors.")
    ] = None


@dataclass(frozen=True)
class Synthetic:
    firms: Annotated[int, Option(help="The number of firms in the synthetic market.")] = 800
    index_size: Annotated[int, Option(help="The number of firms in the synthetic index.")] = 300
    years: Annotated[int, Option(help="Years of synthetic prices, warm-up included.")] = 14


@dataclass(frozen=True)
class Method:
    step: Annotated[int, Option(help="Bars between scored dates.")] = 21
    warmup: Annotated[int, Option(help="Bars before the first scored date.")] = 504
    portfolio: Annotated[
        bool, Option(help="Also backtest a portfolio, to show what each mistake is worth.")
    ] = True
    fee_bps: Annotated[
        str, Option(help="The portfolio's commission, in basis points.", metavar="NUMBER")
    ] = "1"
    slippage_bps: Annotated[
        str, Option(help="The portfolio's slippage, in basis points.", metavar="NUMBER")
    ] = "5"
    borrow_bps: Annotated[
        str, Option(help="The yearly fee on its shorts, in basis points.", metavar="NUMBER")
    ] = "50"
    seed: Annotated[
        int, Option(help="The random seed of the synthetic market and of the validation.")
    ] = 0

    def options(self) -> Any:
        options = dict(vars(self))
        fees = BpsCommission(cost(options.pop("fee_bps"), "--fee-bps"))
        slippage = FixedBpsSlippage(cost(options.pop("slippage_bps"), "--slippage-bps"))
        return {**options, "fees": fees, "slippage": slippage}


@dataclass(frozen=True)
class StudyOutputs:
    plot: Annotated[
        Path | None, Option(help="Save a chart of each mistake's effect: .png, .svg or .pdf.")
    ] = None
    out: Annotated[Path | None, Option(help="Save the fingerprints, as JSON.")] = None

    def check(self) -> None:
        if self.plot and self.plot.suffix.lower() not in PICTURES:
            raise UsageError(f"--plot takes a file that ends in {', '.join(PICTURES)}.")
        require_writable(self.plot, self.out)

    def write(self, study: Study) -> None:
        if self.out:
            study.fingerprints.save(self.out)
        if self.plot:
            picture = io.BytesIO()
            study.plot().savefig(picture, format=self.plot.suffix[1:].lower())
            write_atomically(self.plot, picture.getvalue())


def fingerprint(
    files: Files,
    synthetic: Synthetic,
    method: Method,
    outputs: StudyOutputs,
    formats: Annotated[ReadKeywords, Flags(*FORMATS)],
    universe: Annotated[
        str | None, Option(help="A name for the stocks studied, such as 'FTSE 100'.")
    ] = None,
    diagnose: Annotated[
        Path | None, Option(help="Look for the mistakes in this table of results: signal, t.")
    ] = None,
    fingerprints: Annotated[
        Path | None, Option(help="For --diagnose: the fingerprints that --out saved.")
    ] = None,
    months: Annotated[
        int | None, Option(help="For --diagnose: the months that the results cover.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure what misdated filings and survivorship do to 22 signals, or diagnose a table."""
    found: Study | Diagnosis
    code = 0
    with working(as_json):
        reading = ReadOptions.of(formats)
        if diagnose or fingerprints or months is not None:
            if not (diagnose and fingerprints and universe):
                raise UsageError(
                    "A diagnosis needs --diagnose TABLE, --fingerprints FILE (from --out) and "
                    "--universe NAME, the stocks that the table was measured on."
                )
            defaults = Files(), Synthetic(), Method(), StudyOutputs()
            if (files, synthetic, method, outputs) != defaults:
                raise UsageError("--diagnose runs no study. Run that first, with --out.")
            results = read_study_table("results", diagnose, reading)
            found = studies.diagnose(results, fingerprints, universe=universe, months=months)
            code = EXIT_CODES.get(found.strength, 0)
        else:
            outputs.check()
            if outputs.out and files.prices and not universe:
                raise UsageError("--out needs --universe NAME, which a diagnosis must match.")
            found = _study(files, synthetic, method, universe, reading)
            outputs.write(found)
    answer(as_json, found.to_dict(), found, code=code)


def _study(
    files: Files, synthetic: Synthetic, method: Method, universe: str | None, reading: ReadOptions
) -> Study:
    options = method.options()
    notes: list[str] = []
    tables: dict[str, pd.DataFrame] = {}
    if files.prices:
        if synthetic != Synthetic():
            raise UsageError("--firms, --index-size and --years are not for your own --data.")
        for kind, path in vars(files).items():
            if path and kind != "prices":
                tables[kind] = read_study_table(kind, path, reading)
        tables["prices"], notes = read_prices(files.prices, reading)
    elif files != Files():
        raise UsageError("Your own tables need --data too.")
    else:
        size = {"firms": synthetic.firms, "members": synthetic.index_size, "years": synthetic.years}
        tables = synthetic_market(**size, seed=method.seed)
    study = run_study(tables, universe=universe, **options)
    return replace(study, notes=(*notes, *study.notes))


def read_study_table(kind: str, path: Path, options: ReadOptions) -> pd.DataFrame:
    table = records.read_table(path, heading_of(kind), options)
    return noted(path, checked_table(kind, table, options), table.notes)


def read_prices(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """Read bars in any layout with their adjusted close, or else a long table of closes."""
    formats = {name: getattr(options, name) for name in FORMATS}
    if _has_only_closes(to_path(path), options):
        return read_study_table("prices", path, options), []
    data = MarketData.from_csv(path, **formats)
    if not data.is_daily:
        raise DataError(f"A study needs daily prices, and {path} has intraday ones.")
    if len(data.symbols) == 1:
        raise DataError(f"A study compares stocks, and {path} has one. Give it a symbol column.")
    prices = data.to_frame()
    if not data.bar_table.provenance.adjustable:
        return prices, list(data.notes)
    try:
        adjusted = MarketData.from_csv(path, adjust=True, **formats)
    except DataError:
        raise DataError(
            f"{path} has an adjusted close above zero for only some of its bars. A study takes "
            "its returns from that column, so fill it in everywhere or remove it."
        ) from None
    prices["adj_close"] = adjusted.to_frame()["close"]
    return prices, [
        note for note in data.notes if note in adjusted.notes
    ]  # drops the advice to adjust


def _has_only_closes(path: Path, options: ReadOptions) -> bool:
    """Return whether the file has a symbol column but lacks a bar's open, high or low."""
    try:
        table = records.read_table(path, heading_of("prices"), options)
    except DataError:
        return False
    roles = {meaning(records.header(table, at))[0] for at in range(table.width)}
    return "symbol" in roles and not {"open", "high", "low"} <= roles
