"""Strategies that lie, and honest ones that look like them, to hold the verifier to account."""
