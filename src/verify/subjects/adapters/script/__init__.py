"""A plain pandas script or notebook as a strategy.

running.py and variables.py collect the series that a run computes. matching.py finds among them a
position and the profit that it earns, and timing.py tests when that position was known. study.py
does both once, and adapter.py then turns each run's position into decisions.
"""

from verify.subjects.adapters.script.adapter import ScriptSubject

__all__ = ["ScriptSubject"]
