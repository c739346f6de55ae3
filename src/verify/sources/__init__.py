"""Leaks between tables: change what a feature must be blind to, and see whether it moves."""
