"""What a dating or survivorship mistake does to a table of signals.

See docs/guides/fingerprints.md.

The method is from Raunak Sood, "Bias Fingerprints" (2026).
"""

from verify.fingerprints.diagnosis import Diagnosis, diagnose
from verify.fingerprints.market import synthetic_market
from verify.fingerprints.report import Study
from verify.fingerprints.saved import Fingerprints
from verify.fingerprints.signals import FILING_SIGNALS, PRICE_SIGNALS, standard_signals
from verify.fingerprints.study import run_study

__all__ = [
    "FILING_SIGNALS",
    "PRICE_SIGNALS",
    "Diagnosis",
    "Fingerprints",
    "Study",
    "diagnose",
    "run_study",
    "standard_signals",
    "synthetic_market",
]
