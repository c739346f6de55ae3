"""Faults in bars. The detectors are pure functions of the bars, and know of no strategy."""
