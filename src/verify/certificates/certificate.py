"""The record of a verdict and of exactly what it was about. Reading one runs no code."""

import copy
import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from backtester import UsageError
from backtester.core.paths import FilePath, to_path
from backtester.core.writing import write_atomically
from verify.certificates import signing
from verify.checks.check import Verdict
from verify.identity.documents import to_json
from verify.identity.hashes import sha256_of

SCHEMA_FILES = {
    f"probation/strategy-verdict/{version}": Path(__file__).with_name(
        f"strategy-verdict-{version}.schema.json"
    )
    for version in (1, 2)
}
SCHEMA = max(SCHEMA_FILES)  # new certificates use the latest
IN_FOLDER = "certificate.json"
EDITED = "The certificate was changed after it was issued"


class CertificateError(UsageError):
    """A certificate cannot be read, or was changed after it was issued."""


class Certificate:
    """The record of a verdict and of the code, data and settings that it is about.

    Get one from `report.certificate`, or with `Certificate.load`.

    Attributes:
        id: A hash of the inputs and the verdict alone, so a repeated verification has the same id.
        verdict: The verdict that it records.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import Certificate, verify_strategy
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df, lookback=5):
        ...     return df["close"] > df["close"].shift(lookback)
        >>> report = verify_strategy(trend, random_walk(40), **costs, n_trials=1, max_calls=10)
        >>> report.certificate.save("cert.json")
        >>> Certificate.load("cert.json").id == report.certificate.id
        True
    """

    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document = copy.deepcopy(dict(document))

    @classmethod
    def load(cls, path: FilePath) -> "Certificate":
        """Read a certificate from its file, or from a folder written by `report.save`.

        Raises:
            CertificateError: It is missing, damaged or edited.
        """
        document = document_of(path)
        if faults := faults_of(document):
            raise CertificateError(f"{path}: {faults[0]} Verify the strategy again.")
        return cls(document)

    @property
    def id(self) -> str:
        return str(self._document["id"])

    @property
    def verdict(self) -> Verdict:
        return Verdict(self._document["verdict"])

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of the whole document, as JSON values."""
        return copy.deepcopy(self._document)

    def signed(self, private_key: signing.Key) -> "Certificate":
        """Return a copy that is signed with a private key from `keygen`: its path or PEM text."""
        if faults := faults_of(self._document):
            raise CertificateError(f"{faults[0]} It will not be signed.")
        return Certificate(signing.signed(self._document, private_key))

    def save(self, path: FilePath, *, sign: signing.Key | None = None) -> None:
        """Write it to `path` as JSON, signed with the private key `sign` if one is given."""
        if signing.holds_key(to_path(path)):
            raise UsageError(f"{path} is a key. Save the certificate under another name.")
        write_atomically(path, to_json((self if sign is None else self.signed(sign))._document))

    def __repr__(self) -> str:
        return f"<Certificate {self.id[:16]}: {self.verdict}>"


CertificateLike: TypeAlias = Certificate | FilePath


def id_of(inputs: Mapping[str, Any], verdict: str, schema: str = SCHEMA) -> str:
    return sha256_of({"schema": schema, "inputs": inputs, "verdict": verdict})


def sealed(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the document as it will read back from JSON, with a digest of its contents."""
    body = {name: document[name] for name in document if name not in ("digest", "signature")}
    body = json.loads(json.dumps(body, allow_nan=False))
    return {**body, "digest": sha256_of(body)}


def faults_of(document: Mapping[str, Any]) -> list[str]:
    """Return the reasons to think that the document was edited. There are none if it is intact."""
    if sealed(document)["digest"] != document["digest"]:
        return [f"{EDITED}: its digest does not match its contents."]
    if id_of(document["inputs"], document["verdict"], document["schema"]) != document["id"]:
        return [f"{EDITED}: its id is not that of its inputs and verdict."]
    if "signature" in document and not signing.is_authentic(document):
        return [f"{EDITED}: its signature does not match its contents."]
    return []


def document_of(certificate: CertificateLike) -> dict[str, Any]:
    """Read a certificate and check it against its schema. Use `faults_of` to detect edits."""
    if isinstance(certificate, Certificate):
        name, content = "The certificate", json.dumps(certificate._document, default=str).encode()
    elif isinstance(certificate, str | os.PathLike):
        name, content = str(certificate), _content(to_path(certificate))
    else:
        hint = " Pass report.certificate." * hasattr(certificate, "certificate")
        raise CertificateError(
            f"A certificate is a Certificate or a path, not a {type(certificate).__name__}.{hint}"
        )
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
        json.dumps(copy.deepcopy(document), allow_nan=False)  # neither NaN nor too deep to copy
        schema = str(document.get("schema")) if isinstance(document, dict) else ""
        faults = _validator(schema).iter_errors(document) if schema in SCHEMA_FILES else iter(())
        fault = next(faults, None)
    except (ValueError, RecursionError) as error:
        raise CertificateError(
            f"{name} is not valid JSON ({error}), so it is no certificate. Pass the file that "
            "verify saved, before the strategy."
        ) from None
    if schema not in SCHEMA_FILES:
        is_later = schema.startswith(SCHEMA[:-1])
        advice = "Upgrade Probation to read it." if is_later else "Pass a file saved by verify."
        raise CertificateError(f"{name} is not a certificate of the kind {SCHEMA}. {advice}")
    if fault:
        raise CertificateError(
            f"{name} is damaged at {fault.json_path}: {fault.message[:200]}. Verify again."
        )
    return dict(document)


def _content(path: Path) -> bytes:
    try:
        path = path / IN_FOLDER if path.is_dir() else path  # so that an error names the file
        return path.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise CertificateError(f"Cannot read {path}: {cause}. Check the path.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, of which a person might read one value and the gate the other."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return found


@cache
def _validator(schema: str) -> Any:
    from jsonschema import Draft202012Validator, validators

    def is_integer(_: object, value: object) -> bool:
        """Stricter than JSON Schema, which accepts 3.0 and integers of any size."""
        return type(value) is int and abs(value) < 1e300

    def is_number(_: object, value: object) -> bool:
        return type(value) is float or is_integer(_, value)

    kinds = {"integer": is_integer, "number": is_number}
    types = Draft202012Validator.TYPE_CHECKER.redefine_many(kinds)
    strict = validators.extend(Draft202012Validator, type_checker=types)
    return strict(json.loads(SCHEMA_FILES[schema].read_bytes()))
