"""Reading the files to audit, and the list of names to look for."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from backtester.agents.masks.fields import Field, field_of
from backtester.agents.masks.settings import as_aliases
from backtester.data.errors import DataError
from backtester.data.files.storage import (
    Allowance,
    opening_bytes,
    read_bytes,
    read_parquet,
    to_utf8,
)

_NOT_BLANK = re.compile(r"[^\s\x1a]")
_NAME_HEADER = re.compile(r"(?i).*(name|alias|company|firm|issuer|名|简称|全称).*|security")
# What an unquoted "Apple, Inc." leaves in a cell of its own.
_LEGAL_FORM = re.compile(r"(?i)(inc|corp|co|ltd|llc|plc|l\.?p|n\.?v|s\.?a)\.?")


class Pairs(list[tuple[str, Any]]):
    """A JSON object. Unlike a dict, it keeps a value whose key is repeated."""


DECODER = json.JSONDecoder(object_pairs_hook=Pairs, strict=False)


def read_table(path: Path) -> pd.DataFrame | None:
    """None unless the file is Parquet, whatever it is called."""
    return read_parquet(path, Allowance()) if opening_bytes(path).startswith(b"PAR1") else None


def read_documents(path: Path) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the file, with the line on which it starts."""
    text, at, line = _text(path), 0, 1
    while first := _NOT_BLANK.search(text, at):
        line += text.count("\n", at, first.start())
        try:
            document, at = DECODER.raw_decode(text, first.start())
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{path}, line {getattr(error, 'lineno', line)}: this is not JSON "
                f"({getattr(error, 'msg', error)}). Give JSON, JSON Lines or Parquet, and remove "
                "a last line that was cut short."
            ) from None
        yield line, document
        line += text.count("\n", first.start(), at)


def read_names(path: Path) -> dict[str, tuple[str, ...]]:
    """From `{"AAPL": ["Apple"]}`, a JSON list of names, or rows of a symbol and its aliases."""
    text = _text(path)
    try:
        if re.search(r"(?m)^\s*[{\[]", text):
            given = json.loads(text)
            is_list = isinstance(given, list) and all(isinstance(name, str) for name in given)
            names = as_aliases(dict.fromkeys(given, ()) if is_list else given)
        else:
            names = as_aliases(_names_in_rows(text))
    except (ValueError, RecursionError, csv.Error) as error:
        raise DataError(f"Cannot read the names in {path}: {error}") from None
    if not names:
        raise DataError(f"{path} holds no names. Write a symbol and its aliases on each line.")
    return names


def _names_in_rows(text: str) -> dict[str, list[str]]:
    lines = [line for line in io.StringIO(text) if not line.lstrip().startswith(("#", "sep="))]
    separator = max("\t;,|", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [[cell.strip().lstrip("'") for cell in row] for row in reader]
    for at, header in enumerate(rows[:10]):
        # In capitals, CODE or PEER alone on a line could be a ticker.
        symbols = [field_of(cell) is Field.SYMBOL for cell in header]
        if any(symbols) and header[symbols.index(True)] not in ("ADD", "CODE", "PEER"):
            wanted = [symbols.index(True)]
            wanted += [n for n, cell in enumerate(header) if _NAME_HEADER.fullmatch(cell)]
            body = (row + [""] * len(header) for row in rows[at + 1 :] if row != header)
            rows = [[*(row[n] for n in wanted), *row[len(header) :]] for row in body]
            break
    names: dict[str, list[str]] = {}
    for row in rows:
        parts = (part.strip() for cell in row for part in re.split("[|;]", cell))
        if cells := [part for part in parts if part and not _LEGAL_FORM.fullmatch(part)]:
            names.setdefault(cells[0], []).extend(cells[1:])
    return names


def _text(path: Path) -> str:
    text = to_utf8(read_bytes(path, Allowance()), path, None, []).decode()
    if not text.strip():
        raise DataError(f"{path} is empty, so it cannot be used. Check the path.")
    return re.sub(r"\r\n?", "\n", text)
