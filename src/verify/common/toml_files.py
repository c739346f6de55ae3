"""Read small settings files, in the encodings that editors save them in."""

import difflib
import tomllib
from collections.abc import Collection, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

from backtester import UsageError
from backtester.core.paths import to_path


def read_text(path: Path) -> str:
    try:
        content = to_path(path).read_bytes()
        utf_16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
        return content.decode("utf-16" if utf_16 else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise UsageError(
            f"Cannot read {path}: {error}. Check the path, and save it as UTF-8."
        ) from None


def read_toml(path: Path, example: str) -> dict[str, Any]:
    if not (text := read_text(path)).strip():  # a file that was cut short must not loosen anything
        raise UsageError(f"{path} is empty. Write lines like {example}.")
    try:
        return tomllib.loads("\n".join(text.splitlines()), parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise UsageError(f"{path} is not TOML: {error}. Write lines like {example}.") from None


def require_known(given: Iterable[object], known: Collection[str], where: object) -> None:
    for key in sorted(set(map(str, given)) - set(known)):
        close = "".join(f" Did you mean {m!r}?" for m in difflib.get_close_matches(key, known, 1))
        raise UsageError(f"{where} has the key {key!r}.{close} The keys are {', '.join(known)}.")
