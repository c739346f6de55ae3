"""Judging an agent by the recording of its run."""
