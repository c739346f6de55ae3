"""Values as strict JSON, and files that are written whole or not at all."""

import dataclasses
import inspect
import json
import math
import os
import secrets
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtester import Signal, UsageError
from backtester.isolation.origin import is_user_defined
from backtester.money import EXACT
from backtester.times import spell_time
from verify.certificates.identity import digest, sha256_of


def plain(value: Any) -> Any:
    """Decimals become text, NaN becomes null, and what JSON cannot hold becomes its hash."""
    match value:
        case Enum() if not is_user_defined(type(value)):
            return value.value
        case np.bool_() | np.integer() | np.floating():
            return plain(value.item())
        case float():
            return value if math.isfinite(value) else None
        case None | bool() | int() | str():
            return value
        case Decimal():
            return f"{value.normalize(EXACT):f}"
        case pd.Timestamp():
            return spell_time(value)
        case pd.Timedelta():
            return value.isoformat()
        case list() | tuple():
            return [plain(item) for item in value]
        case Mapping() if all(isinstance(key, str) for key in value):
            return {key: plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not is_user_defined(type(value)):
        return {"type": type(value).__name__, **fields_of(value)}
    return {"type": type(value).__name__, "sha256": digest(value)}


def fields_of(record: Any) -> dict[str, Any]:
    return {field.name: plain(getattr(record, field.name)) for field in dataclasses.fields(record)}


def describe_strategy(code: object, params: Mapping[str, Any], rebalance: object) -> dict[str, Any]:
    """Call it before the code has run. `params` have their defaults bound."""
    ordered = dict(sorted(params.items()))
    return {
        "code": digest(code),
        "params": json.loads(to_json(plain(ordered))),
        "params_sha256": digest(ordered),  # JSON cannot tell NaN from None, or a list from a tuple
        "rebalance": rebalance,
    }


def trial_key(strategy: object) -> str:
    """What makes one trial another: an instance's code and state, or a Signal's parameters."""
    if not isinstance(strategy, Signal):
        return digest(strategy)
    params = with_defaults(strategy.function, strategy.params, given=1)
    return sha256_of(describe_strategy(strategy.function, params, strategy.rebalance))


def with_defaults(code: Any, params: Mapping[str, Any], given: int = 0) -> dict[str, Any]:
    """The caller supplies the first `given` arguments. Raises TypeError if the rest do not fit."""
    bound = inspect.signature(code).bind(*[None] * given, **dict(sorted(params.items())))
    bound.apply_defaults()
    return dict(list(bound.arguments.items())[given:])


def to_json(document: Any) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    target = Path(path)
    draft = target.parent / f".{target.name}.{secrets.token_hex(4)}"
    try:
        try:
            with draft.open("x", encoding="utf-8", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}. Choose another path.") from None
