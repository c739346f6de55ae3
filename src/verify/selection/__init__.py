"""Searches, and the count of what was tried."""
