"""Ed25519 keys, and signatures over a whole document."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from backtester import UsageError
from backtester.core.paths import FilePath, to_path
from backtester.core.writing import PRIVATE, write_atomically
from verify.identity.hashes import canonical

Key: TypeAlias = FilePath | bytes  # a PEM file, or its contents

ALGORITHM = "Ed25519"
PEM = b"-----BEGIN"


def keygen(path: FilePath = "probation.key") -> tuple[Path, Path]:
    """Make an Ed25519 key pair for signing certificates.

    Args:
        path: Where to write the private key, which only its owner can read. The public key goes
            beside it, with the suffix .pub.

    Returns:
        The paths of the private key and the public key.

    Raises:
        UsageError: Either file exists. A key is never overwritten.

    Example:
        >>> from verify import keygen
        >>> [path.name for path in keygen("desk.key")]
        ['desk.key', 'desk.pub']
    """
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    private = to_path(path)
    if not private.name or private.suffix == ".pub":
        raise UsageError(f"Name the private key, such as probation.key, not {str(path)!r}.")
    public = private.with_suffix(".pub")
    for file in filter(os.path.lexists, (private, public)):
        raise UsageError(f"{file} exists, and a key is never overwritten. Choose another name.")
    key = Ed25519PrivateKey.generate()
    secret = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
    shared = key.public_key().public_bytes(s.Encoding.PEM, s.PublicFormat.SubjectPublicKeyInfo)
    write_atomically(private, secret, PRIVATE, overwrite=False)
    try:
        write_atomically(public, shared, overwrite=False)
    except BaseException:
        private.unlink()  # nothing has been signed with it, and it would block a retry
        raise
    return private, public


def signed(document: Mapping[str, Any], private_key: Key) -> dict[str, Any]:
    key = load_key(private_key, "private")
    signer = {"algorithm": ALGORITHM, "public_key": key.public_key().public_bytes_raw().hex()}
    value = key.sign(canonical({**document, "signature": signer}))
    return {**document, "signature": {**signer, "value": value.hex()}}


def is_authentic(document: Mapping[str, Any]) -> bool:
    """Return whether the public key named in the signature signed exactly this document."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    signer = dict(document["signature"])
    try:
        value, key = (bytes.fromhex(part) for part in (signer.pop("value"), signer["public_key"]))
        message = canonical({**document, "signature": signer})
        Ed25519PublicKey.from_public_bytes(key).verify(value, message)
    except (InvalidSignature, ValueError):
        return False
    return True


def load_key(given: Key, kind: str) -> Any:
    """Load a key whose `kind` is "private" or "public". Errors never quote its contents."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import ed25519

    name, pem = _pem(given, kind)
    if (b"PRIVATE KEY" in pem) != (kind == "private") and PEM in pem:
        wanted = "the .pub file" if kind == "public" else "the key itself, not its .pub file"
        raise UsageError(f"{name} is not a {kind} key. Pass {wanted}.")
    try:
        key = s.load_pem_private_key(pem, None) if kind == "private" else s.load_pem_public_key(pem)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ed25519.Ed25519PrivateKey | ed25519.Ed25519PublicKey):
        raise UsageError(
            f"{name} is not an unencrypted Ed25519 key in PEM. Make one with `probation keygen`."
        )
    return key


def _pem(given: Key, kind: str) -> tuple[str, bytes]:
    if isinstance(given, bytes) or (isinstance(given, str) and "-----" in given):
        name, content = "The key", given if isinstance(given, bytes) else given.encode()
    else:
        try:
            name, content = str(given), to_path(given).read_bytes()
        except (OSError, TypeError, ValueError) as error:
            cause = getattr(error, "strerror", "it is not a path")
            raise UsageError(
                f"Cannot read the {kind} key: {cause}. Check its path. If you have no key yet, "
                "make one with `probation keygen`."
            ) from None
    # PEM is ASCII, so this also reads a copy that was saved as UTF-16 or with a byte order mark.
    lines = bytes(byte for byte in content[:65_536] if 0 < byte < 128).splitlines()
    return name, b"\n".join(line.strip() for line in lines if line.strip()) + b"\n"


def holds_key(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return PEM in file.read(32)
    return False
