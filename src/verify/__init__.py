"""Judges a strategy: probes it for look-ahead, prices costs and selection, and certifies it."""

from verify.certificates.certificate import Certificate
from verify.checks.check import Category, Check, Status, Verdict
from verify.features.check import check_backtesting, check_features
from verify.features.report import Assessment, FeatureReport
from verify.judge import verify_run, verify_strategy
from verify.report.report import Report
from verify.subjects.loading import LoadError

__all__ = [
    "Assessment",
    "Category",
    "Certificate",
    "Check",
    "FeatureReport",
    "LoadError",
    "Report",
    "Status",
    "Verdict",
    "check_backtesting",
    "check_features",
    "verify_run",
    "verify_strategy",
]
