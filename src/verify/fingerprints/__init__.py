"""What a dating or survivorship mistake does to a table of signals. See docs/fingerprints.md."""

from verify.fingerprints.market import synthetic_market
from verify.fingerprints.signals import FILING_SIGNALS, PRICE_SIGNALS, standard_signals

__all__ = ["FILING_SIGNALS", "PRICE_SIGNALS", "standard_signals", "synthetic_market"]
