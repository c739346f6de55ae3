"""A run in floats, for statistics. Headline figures still come from the ledger."""
