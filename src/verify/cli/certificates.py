"""`probation recheck`, `keygen` and `gate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from backtester.core.options import Option
from verify.certificates import signing
from verify.certificates.certificate import document_of
from verify.certificates.terms import reading_of
from verify.cli.console import CANNOT_JUDGE, FINDING, answer, working
from verify.cli.flags import Argument, Flags
from verify.cli.input_files import actions_in, read_instruments
from verify.cli.options import (
    RUN_TIMEOUT,
    ActionsFile,
    InstrumentsFile,
    Json,
    ModelFiles,
    Params,
    Prices,
    StrategyFile,
    for_tables,
    keywords,
    parsed_params,
)
from verify.gate.approval import GateError, require_pass
from verify.identity.documents import fields_of, plain
from verify.report.terminal import text
from verify.subjects.options import WorkerOptions
from verify.verification.recheck import recheck as verify_again

CertificateFile = Annotated[Path, Argument(help="A certificate, or a folder saved with --save.")]
KeyFile = Annotated[Path, Argument(help="Where to save the private key; by default probation.key.")]


def recheck(
    certificate: CertificateFile,
    strategy: StrategyFile,
    prices: Prices,
    workers: Annotated[WorkerOptions, Flags(timeout=RUN_TIMEOUT)],
    actions: ActionsFile = None,
    instruments: InstrumentsFile = None,
    as_json: Json = False,
) -> None:
    """Repeat a certificate's verification, and name what differs. Exit 0 if nothing does."""
    with working(as_json):
        given = keywords(workers) | (keywords(prices.reading) if prices.data else {})
        if actions or instruments:
            formats = for_tables(reading_of(document_of(certificate), prices.reading))
            given["actions"] = actions and actions_in(actions, formats)
            given["instruments"] = instruments and read_instruments(instruments, formats)
        outcome = verify_again(certificate, strategy, prices.data, **given)
    facts = {"reproduced": outcome.reproduced, "differences": outcome.differences}
    view = text(repr(outcome), "green" if outcome else "")
    answer(as_json, facts, view, code=0 if outcome else FINDING)


def keygen(path: KeyFile = Path("probation.key"), as_json: Json = False) -> None:
    """Make a key pair for signing certificates. An existing key is never overwritten."""
    with working(as_json):
        private, public = signing.keygen(path)
    answer(
        as_json,
        {"private_key": str(private), "public_key": str(public)},
        text(f"Private key: {private}. Keep it secret; sign with `verify --sign`."),
        text(f"Public key:  {public}. Give it to `gate --public-key`."),
    )


def gate(
    certificate: CertificateFile,
    strategy: StrategyFile,
    public_key: Annotated[
        Path | None, Option(help="Refuse a certificate that this .pub key did not sign.")
    ] = None,
    policy: Annotated[Path | None, Option(help="The gate's thresholds, as a TOML file.")] = None,
    record: Annotated[
        Path | None, Option(help="The file that `probation forward --record` wrote.")
    ] = None,
    param: Params = None,
    model_files: ModelFiles = None,
    as_json: Json = False,
) -> None:
    """Say whether certified code may trade. Exit 0 if so, 1 if not, 2 if an input is unreadable."""
    refusal = None
    with working(as_json):
        given = {"params": parsed_params(param), "model_files": model_files or (), "record": record}
        try:
            approval = require_pass(certificate, strategy, public_key, policy, **given)  # type: ignore[arg-type]
        except GateError as error:
            refusal = error
    if refusal:
        code = CANNOT_JUDGE if refusal.unreadable else FINDING
        facts = {"approved": False, "reasons": refusal.reasons}
        answer(as_json, facts, text(str(refusal)), code=code, wrap=False)
    limits, id = fields_of(approval.limits), approval.certificate.id
    in_force = {n: v for n, v in limits.items() if v is not None and v is not False}
    lines = [
        text(f"Approved: {strategy}, by certificate {id}.", "green"),
        text(f"Parameters: {_listed(approval.params) or 'its defaults'}."),
        text(f"Limits: {_listed(in_force) or 'none'}."),
    ]
    if public_key is None:
        lines.append(text("No signature was required. Pass --public-key to refuse a forged one."))
    terms = {"id": id, "params": plain(approval.params), "limits": limits}
    answer(as_json, {"approved": True, "reasons": [], **terms}, *lines, wrap=False)


def _listed(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
