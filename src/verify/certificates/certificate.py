"""The record of a verdict and of exactly what it was about."""

import copy
import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from verify.case import Case
from verify.certificates.documents import fields_of, plain, to_json, write_atomically
from verify.certificates.identity import data_digest, file_digest, sha256_of
from verify.checks.check import Check, Verdict, verdict_of
from verify.checks.evidence import Evidence

SCHEMA = "probation/strategy-verdict/1"
# The others say where and how fast the probes run, which changes no result.
DECISIVE_OPTIONS = ("exhaustive", "max_calls", "seed", "trained_until")


class Certificate:
    """Its id hashes the inputs and the verdict only, so the same question has the same id."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document = copy.deepcopy(dict(document))

    @property
    def id(self) -> str:
        return str(self._document["id"])

    @property
    def verdict(self) -> Verdict:
        return Verdict(self._document["verdict"])

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._document)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(path, to_json(self._document))

    def __repr__(self) -> str:
        return f"<Certificate {self.id[:16]}: {self.verdict}>"


def issue(
    name: str,
    strategy: Mapping[str, Any],
    case: Case,
    evidence: Evidence,
    checks: Sequence[Check],
    search: Mapping[str, Any] | None,
) -> Certificate:
    data, result = evidence.data, evidence.result
    inputs = {
        "data": data_digest(data),
        "strategy": strategy,
        "settings": fields_of(case.settings),
        "probes": {name: plain(getattr(evidence.probing, name)) for name in DECISIVE_OPTIONS},
        "model_files": [file_digest(file) for file in evidence.probing.model_files],
        "trials": {name: getattr(evidence.trials, name) for name in ("count", "basis", "looks")},
        "search": search,
        "holdout": case.holdout,
        "claims": dict(sorted(case.claims.items())),
        "n_seeds": case.n_seeds,
    }
    verdict = verdict_of(checks).value
    return Certificate(
        {
            "schema": SCHEMA,
            "id": sha256_of({"schema": SCHEMA, "inputs": inputs, "verdict": verdict}),
            "verdict": verdict,
            "inputs": inputs,
            "about": {
                "strategy": name,
                "symbols": list(data.symbols),
                "bars": len(data.timeline),
                "first": plain(data.index[0]),
                "last": plain(data.index[-1]),
                "probation": version("probation"),
            },
            "checks": [fields_of(check) for check in checks],
            "metrics": result and fields_of(result.metrics),
            "baseline": result and fields_of(result.baseline.metrics),
        }
    )
