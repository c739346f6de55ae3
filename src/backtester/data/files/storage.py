"""Get a file's content: unpacked, within the size limit, and as UTF-8 if it is text."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from backtester.data.errors import DataError
from backtester.data.files.headers import count_roles

# A folder of prices often has files of these kinds that hold something else.
MIXED_SUFFIXES = {".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm"}
SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".pq", ".feather", ".arrow", *MIXED_SUFFIXES}
SUFFIXES |= {".gz", ".bz2", ".xz", ".zip"}
SIZE_LIMIT = 2 * 2**30
_UNPACKED_AT_ONCE = 2**28
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")  # which a fourth decimal rules out

_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

_UNICODE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_CODE_PAGES = ["cp1252", "gb18030", "cp932", "cp949", "big5", "cp1251", "cp1250", "cp1254"]
_REMEDY = 'Save it as UTF-8, or name its encoding with encoding="cp1252" or the like (--encoding).'


@dataclass
class SizeBudget:
    """Bytes read so far, over all the files of one load."""

    used: int = 0

    def spend(self, size: int, path: Path) -> None:
        self.used += size
        if self.used > SIZE_LIMIT:
            raise DataError(
                f"{path} goes past the size limit of {SIZE_LIMIT / 2**30:g} GiB, unpacked. "
                "Keep only the symbols and dates that you need, or pass a DataFrame."
            )


def opening_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise DataError(f"Cannot read {path}: it is not a regular file.")
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None


def read_arrow(path: Path, budget: SizeBudget) -> pd.DataFrame | None:
    """Read a Parquet or Feather file, with dates as timestamps. Return None for other formats."""
    opening = opening_bytes(path)
    if not opening.startswith((b"PAR1", b"ARROW1")):
        return None
    kind, read = ("Parquet", _parquet) if opening.startswith(b"PAR1") else ("Feather", _feather)
    try:
        frame: pd.DataFrame = read(path, budget).to_pandas(date_as_object=False)
    except DataError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"Cannot read {path} as {kind}: {error}") from None
    only_counts = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    return frame.reset_index(drop=only_counts, allow_duplicates=True)


def _parquet(path: Path, budget: SizeBudget) -> Any:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        facts = file.metadata
        stored = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        budget.spend(max(stored, 8 * facts.num_rows * facts.num_columns), path)
        return file.read()


def _feather(path: Path, budget: SizeBudget) -> Any:
    """Read a Feather file. It states no unpacked size, so each batch is counted as it is read."""
    with pa.OSFile(str(path)) as file:
        reader, batches = pa.ipc.open_file(file), []
        for at in range(reader.num_record_batches):
            batch = reader.get_batch(at)
            batch.validate(full=True)  # the format has no checks of its own
            budget.spend(max(batch.nbytes, 8 * batch.num_rows * batch.num_columns), path)
            batches.append(batch)
        return pa.Table.from_batches(batches, reader.schema)


def read_bytes(path: Path, budget: SizeBudget) -> bytes:
    opening = opening_bytes(path)
    try:
        if opening.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _unzip(path, budget)
        for magic, unpack in _UNPACKERS.items():
            if opening.startswith(magic):
                with unpack(path) as stream:
                    return _unpack(stream, path, budget)
        budget.spend(path.stat().st_size, path)
        return path.read_bytes()
    except DAMAGE as error:
        raise DataError(f"Cannot read {path}: {error}. Download it again.") from None


def _unpack(stream: Any, path: Path, budget: SizeBudget) -> bytes:
    """Return a stream's bytes. A large one is measured first, so refusing it takes no memory."""
    head: bytes = stream.read(_UNPACKED_AT_ONCE)
    budget.spend(len(head), path)
    if len(head) < _UNPACKED_AT_ONCE:
        return head
    while chunk := stream.read(2**16):
        budget.spend(len(chunk), path)
    stream.seek(0)
    return bytes(stream.read())


def _unzip(path: Path, budget: SizeBudget) -> bytes:
    if path.suffix.lower() in (".xls", ".xlsx", ".xlsm", ".xlsb", ".ods"):
        raise DataError(
            f"Cannot read the workbook {path}. Save it as xlsx with no password, or as CSV."
        )
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.filename.endswith("/") and not member.filename.startswith("__MACOSX")
        ]
        if len(members) != 1:
            raise DataError(f"{path} holds {len(members)} files. Unpack it and pass the folder.")
        budget.spend(members[0].file_size, path)
        return archive.read(members[0])


def format_cell(value: object) -> str:
    """A value from a workbook or from JSON, as a text file would hold it."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0") if abs(value) > 1e7 else repr(value)  # an epoch
        return text + "0" * bool(_LIKE_THOUSANDS.fullmatch(text))
    return "" if value is None else str(value).encode(errors="replace").decode()


def is_utf8(content: bytes) -> bool:
    # English text in UTF-16 would pass for UTF-8, but for its many zero bytes.
    if 5 * content[:200].count(0) <= len(content[:200]):
        with suppress(UnicodeError):
            return content.isascii() or bool(content.decode())
    return False


def to_utf8(
    content: bytes, path: Path, encoding: str | None, notes: list[str], may_guess: bool = True
) -> bytes:
    """The content as UTF-8, without byte order marks.

    Without `may_guess`, a file that reads differently under equally likely encodings is refused.
    """
    if not encoding and is_utf8(content):
        return content.replace("\ufeff".encode(), b"")
    encoding = encoding or _detect(content, path, notes, may_guess)
    try:
        return content.decode(encoding).replace("\ufeff", "").encode(errors="replace")
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(f"{path}, line {line}: this is not {encoding} text. {_REMEDY}") from None


def _detect(content: bytes, path: Path, notes: list[str], may_guess: bool) -> str:
    from charset_normalizer import from_bytes

    matches = list(from_bytes(content, cp_isolation=_UNICODE + _CODE_PAGES, threshold=1))
    if not matches:
        raise DataError(f"{path} is not text in an encoding that can be told. {_REMEDY}")
    # A table is mostly digits, so encodings often tie. Its headers then show the right one.
    ranks = [
        (match.bom, count_roles(re.split(r'[,;\t|"\r\n]', str(match)[:4_000])), -match.chaos)
        for match in matches
    ]
    best = [match for match, rank in zip(matches, ranks, strict=True) if rank == max(ranks)]
    if len(best) > 1 and not may_guess:
        raise DataError(f"{path} could be {best[0].encoding} or {best[1].encoding} text. {_REMEDY}")
    western = any("cp1252" in match.could_be_from_charset for match in best)
    encoding = "cp1252" if western else best[0].encoding
    if encoding in _CODE_PAGES:
        notes.append(
            f"Read the text as {encoding}. If it looks wrong, pass encoding= (--encoding)."
        )
    return encoding
