"""Judges a strategy: probes it for look-ahead, prices costs and selection, and certifies it."""

from verify.certificates.certificate import Certificate
from verify.checks.check import Category, Check, Status, Verdict
from verify.judge import verify_run, verify_strategy
from verify.report.report import Report
from verify.subjects.loading import LoadError

__all__ = [
    "Category",
    "Certificate",
    "Check",
    "LoadError",
    "Report",
    "Status",
    "Verdict",
    "verify_run",
    "verify_strategy",
]
