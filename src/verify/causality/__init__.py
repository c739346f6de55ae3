"""Probes for look-ahead."""
