"""Searching files for the real names and dates that masks should have hidden."""

from backtester.agents.audit.search import Audit, Finding, audit

__all__ = ["Audit", "Finding", "audit"]
