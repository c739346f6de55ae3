"""A verdict for people to read."""
