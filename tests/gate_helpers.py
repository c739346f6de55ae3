"""A stored certificate that the gate approves, reissued with other facts."""

import json

import pytest

from helpers import FIXTURES
from verify import Certificate, GateError, require_pass
from verify.certificates.certificate import id_of, sealed

FORMATS = FIXTURES / "formats"
STORED = (FORMATS / "certificate-2.json").read_text(encoding="utf-8")
STRATEGY, KEY, PARAMS = (
    FORMATS / "report-1-strategy.py",
    FORMATS / "certificate-2.pub",
    {"lookback": 5},
)


def reissued(window=(), run=(), settings=(), edit=lambda document: None):
    document = json.loads(STORED)
    document["run"]["out_of_sample"][0].update(window)
    document["run"].update(run)
    document["inputs"]["settings"].update(settings)
    edit(document)
    document["id"] = id_of(document["inputs"], document["verdict"])
    return Certificate(sealed(document))


def approval(certificate, policy=None, strategy=STRATEGY, key=None, params=PARAMS, **more):
    return require_pass(certificate, strategy, key, policy, params=params, **more)


def refusal(*given, **options):
    with pytest.raises(GateError) as caught:
        approval(*given, **options)
    return caught.value


def only_reason(*given, **options):
    (reason,) = refusal(*given, **options).reasons
    return reason
