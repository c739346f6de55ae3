"""A report's folder: the certificate, with the bars, tables and actions that it was about."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from datetime import timedelta, timezone, tzinfo
from numbers import Number
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from backtester import MarketData, Perpetual, Published, UsageError
from backtester.core.paths import FilePath, to_path
from backtester.core.times import to_index, to_nanos
from backtester.core.writing import write_folder
from backtester.data.actions import KINDS, Action
from backtester.data.bar_table import FIELDS, BarTable, SymbolBars
from backtester.data.bar_times import with_bar_times
from backtester.data.files.soundness import is_sound
from backtester.data.provenance import DailyStamp, Provenance, StatedRange
from backtester.markets.funding import Funding
from backtester.settings import Settings
from verify.certificates.certificate import IN_FOLDER, CertificateError
from verify.certificates.signing import Key
from verify.certificates.terms import funded_symbols, rebuilt_instruments, recorded_instruments
from verify.identity.documents import plain, to_json
from verify.identity.hashes import data_digest

if TYPE_CHECKING:
    from verify.report.report import Report

FORMAT = "probation/saved-report/2"
# Format 1 has no offset, stated actions, daily stamps, widened ranges or bar times.
READABLE = ("probation/saved-report/1", FORMAT)
MANIFEST, PAGE, CASSETTE = "manifest.json", "report.html", "cassette.jsonl"
BARS, FRAME, ROWS = "bars.parquet", "frame.parquet", "rows.parquet"
FUNDING = "funding.parquet"
ACTIONS = {kind.__name__: kind for kind in KINDS}


def save(report: "Report", folder: FilePath, sign: Key | None = None) -> None:
    """Write the report's folder. One that holds only an earlier report is replaced."""
    assert report.tested is not None
    require_replaceable(to_path(folder))
    data, settings = report.tested.data, report.tested.settings
    certificate = report.certificate if sign is None else report.certificate.signed(sign)
    tables = {_table_file(at): table.frame for at, table in enumerate(settings.tables.values())}
    instruments = recorded_instruments(settings)
    frames = {**_frames(data), **tables} | (
        {FUNDING: _funding(settings)} if funded_symbols(instruments) else {}
    )
    files: dict[str, Any] = {name: _parquet(name, frame) for name, frame in frames.items()}
    files |= {IN_FOLDER: to_json(certificate.to_dict()), PAGE: report.to_html()}
    files |= {CASSETTE: report.cassette.to_text()} if report.cassette else {}
    manifest = {
        "format": FORMAT,
        "files": sorted(files),
        "layout": _layout(data),
        "tables": [[name, table.at, table.key] for name, table in settings.tables.items()],
        "actions": plain(settings.actions.given),
        **({"instruments": instruments} if instruments else {}),
    }
    stored = {name: pd.read_parquet(io.BytesIO(files[name])) for name in (BARS, FRAME, ROWS)}
    if data_digest(_market_data(stored, manifest["layout"])) != data_digest(data):
        raise UsageError(
            "An extra column of the bars would not come back from Parquet as it is. "
            "Give it one plain type, such as numbers or text, and verify again."
        )
    write_folder(folder, {**files, MANIFEST: to_json(manifest)}, overwrite=True)


def load_bars(folder: Path) -> MarketData:
    """Read the saved bars. `recheck` compares them with the certificate's hash afterwards."""
    with _opened(folder, "the data") as manifest:
        frames = {name: pd.read_parquet(folder / name) for name in (BARS, FRAME, ROWS)}
        return _market_data(frames, manifest["layout"])


def load_options(folder: Path) -> dict[str, Any]:
    with _opened(folder, "tables=, actions= and instruments=") as manifest:
        tables = {
            name: Published(pd.read_parquet(folder / _table_file(at)), column, key=key)
            for at, (name, column, key) in enumerate(manifest["tables"])
        }
        options = {"tables": tables, "actions": _actions(manifest["actions"])}
        if not (instruments := manifest.get("instruments")):
            return options
        rows = (
            pd.read_parquet(folder / FUNDING).groupby("symbol")
            if funded_symbols(instruments)
            else ()
        )
        funding = {
            str(symbol): Funding(own["time"].to_numpy(), own["rate"].to_numpy(), any(own["utc"]))
            for symbol, own in rows
        }
        return options | {"instruments": rebuilt_instruments(instruments, funding)}


def _funding(settings: Settings) -> pd.DataFrame:
    """Return every payment, with its time in nanoseconds."""
    contracts = (settings.instruments or {}).items()
    series = {symbol: each.funding for symbol, each in contracts if isinstance(each, Perpetual)}
    return pd.concat(
        pd.DataFrame({"symbol": symbol, "time": own.times, "rate": own.rates, "utc": own.is_utc})
        for symbol, own in series.items()
    )


def _actions(documents: Any) -> list[Action]:
    return [
        ACTIONS[action["type"]](**{name: action[name] for name in action.keys() - {"type"}})
        for action in documents
    ]


@contextlib.contextmanager
def _opened(folder: Path, wanted: str) -> Iterator[Any]:
    try:
        yield _manifest(folder)
    except Exception as error:  # pyarrow and pandas raise many kinds
        raise CertificateError(
            f"What was saved in {folder} cannot be read ({error}). Pass {wanted} yourself."
        ) from None


def _manifest(folder: Path) -> Any:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] not in READABLE:
        raise ValueError(f"its format is {manifest['format']}, which may need a later Probation")
    return manifest


def require_replaceable(folder: Path) -> None:
    if not os.path.lexists(folder):
        return
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        found = {file.name for file in folder.iterdir()}
        if not found or found <= {MANIFEST, *_manifest(folder)["files"]}:
            return
    raise UsageError(f"{folder} holds something other than a saved report. Choose a new folder.")


def _table_file(position: int) -> str:
    return f"table-{position}.parquet"


def _parquet(name: str, frame: pd.DataFrame) -> bytes:
    try:
        return frame.to_parquet()
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UsageError(
            f"{name} cannot be written ({error}). Give each column its own name and one type."
        ) from None


def _frames(data: MarketData) -> dict[str, pd.DataFrame]:
    """Return the bars, the table as the code saw it, and the time of each of that table's rows."""
    bar_table = data.bar_table
    bars = [
        pd.DataFrame(
            {
                "timestamp": to_index(symbol_bars.times, data.zone),
                "symbol": symbol,
                **symbol_bars.values,
                "row": symbol_bars.rows,
                **({} if symbol_bars.deadlines is None else {"deadline": symbol_bars.deadlines}),
            }
        )
        for symbol, symbol_bars in bar_table.by_symbol.items()
    ]
    rows = pd.DataFrame({"time": bar_table.times, "label": bar_table.labels})
    return {BARS: pd.concat(bars, ignore_index=True), FRAME: bar_table.frame, ROWS: rows}


def _layout(data: MarketData) -> Any:
    bar_table = data.bar_table
    return plain(
        {
            "columns": {symbol: bars.columns for symbol, bars in bar_table.by_symbol.items()},
            "resumes": [symbol for symbol, bars in bar_table.by_symbol.items() if bars.resumes],
            "reports_volume": [s for s, bars in bar_table.by_symbol.items() if bars.reports_volume],
            "lengths": {symbol: bars.length for symbol, bars in bar_table.by_symbol.items()},
            "extras": bar_table.extras,
            "unlisted": sorted(bar_table.unlisted),
            "bar_length": bar_table.uncut_bar_length,
            "zoneinfo": data.zone.key if isinstance(data.zone, ZoneInfo) else None,
            "offset": data.zone.utcoffset(None).total_seconds()
            if isinstance(data.zone, timezone)
            else None,
            "intraday": bar_table.uncut_is_intraday,
            "notes": bar_table.provenance.notes,
            "stamps": bar_table.provenance.stamps,
            "includes": sorted(bar_table.provenance.includes),
            "daily_stamps": {
                s: sorted(own) for s, own in bar_table.provenance.daily_stamps.items()
            },
            "actions": bar_table.provenance.actions,
            "widened": bar_table.provenance.widened,
            "polars": bar_table.provenance.is_polars,
        }
    )


def _in_zone(frame: pd.DataFrame, zone: tzinfo, stored: str) -> pd.DataFrame:
    """Restore the original zone. Parquet may return a pytz zone, named `stored`, which differs."""
    zoned = [name for name, kind in frame.dtypes.items() if str(getattr(kind, "tz", "")) == stored]
    frame = frame.astype({name: pd.DatetimeTZDtype(frame[name].dt.unit, zone) for name in zoned})
    return frame.tz_convert(zone) if str(getattr(frame.index, "tz", "")) == stored else frame


def _market_data(frames: dict[str, pd.DataFrame], layout: Any) -> MarketData:
    key, offset = layout.get("zoneinfo"), layout.get("offset")
    if key or offset:
        zone = ZoneInfo(key) if key else timezone(timedelta(seconds=offset))
        stored = str(frames[BARS]["timestamp"].dt.tz)
        frames = {name: _in_zone(frame, zone, stored) for name, frame in frames.items()}
    by_symbol = {
        str(symbol): SymbolBars(
            to_nanos(pd.DatetimeIndex(bars["timestamp"])),
            {field: bars[field].to_numpy(float) for field in FIELDS},
            bars["row"].to_numpy(np.intp),
            layout["columns"][symbol],
            symbol in layout["resumes"],
            symbol in layout.get("reports_volume", ()),
            int(layout.get("lengths", {}).get(symbol, 0)),
            bars["deadline"].to_numpy(np.int64) if "deadline" in bars else None,
        )
        for symbol, bars in frames[BARS].groupby("symbol", sort=False)
    }
    bar_table = BarTable(
        frames[FRAME],
        frames[ROWS]["time"].to_numpy(np.int64),
        pd.Index(frames[ROWS]["label"]),
        frames[BARS]["timestamp"].dt.tz,
        by_symbol,
        tuple(layout["extras"]),
        _provenance(layout),
        frozenset(layout["unlisted"]),
        layout["bar_length"],
        layout["intraday"],
    )
    _require_fitting(bar_table)
    if not all(map(is_sound, by_symbol.values())):
        raise UsageError(f"its {BARS} holds an impossible bar")
    if "lengths" not in layout:  # so a table of version 1 is timed as a fresh one would be
        bar_table = with_bar_times(bar_table.with_volumes_noted())
    return MarketData.of_bar_table(bar_table)


def _provenance(layout: Any) -> Provenance:
    return Provenance(
        tuple(layout["notes"]),
        layout["stamps"],
        frozenset(layout["includes"]),
        actions=tuple(_actions(layout.get("actions", ()))),
        daily_stamps={
            symbol: frozenset(DailyStamp(*map(int, stamp)) for stamp in own)
            for symbol, own in layout.get("daily_stamps", {}).items()
        },
        widened={
            symbol: tuple(StatedRange(int(at), float(low), float(high)) for at, low, high in own)
            for symbol, own in layout.get("widened", {}).items()
        },
        is_polars=bool(layout.get("polars")),
    )


def _require_fitting(bar_table: BarTable) -> None:
    """Check the manifest's row and column positions, which no hash covers."""
    (height, width), by_symbol = bar_table.frame.shape, bar_table.by_symbol.values()
    prices = {*bar_table.fields} - {"volume"}
    columns = [
        *bar_table.extras,
        *(at for bars in by_symbol for at in bars.columns.values()),
    ]
    if not (
        all(type(at) is int and 0 <= at < width for at in columns)
        and all(bars.columns.keys() - {"volume"} == prices for bars in by_symbol)
        and all(0 <= bars.rows.min() <= bars.rows.max() < height for bars in by_symbol)
        and len(bar_table.times) == height
        and type(bar_table.uncut_bar_length) is int
        and bar_table.provenance.stamps in ("open", "close", None)
        and all(_holds_numbers(bar_table.frame, bars) for bars in by_symbol)
    ):
        raise UsageError(f"its {MANIFEST} does not fit its tables")


def _holds_numbers(frame: pd.DataFrame, bars: SymbolBars) -> bool:
    """Return whether the symbol's price columns hold numbers, or text that may stand for them."""
    cells = (frame.iat[int(bars.rows[0]), at] for at in bars.columns.values())
    return all(isinstance(cell, Number | str) or cell is None or cell is pd.NA for cell in cells)
