"""Damaged and odd inputs for readers and servers, run by test_robustness.py and benchmarks/fuzz.py.

A target takes a seeded Random and an empty folder. It may raise a ProbationError and nothing else.
"""

import random
import tempfile
from pathlib import Path

from backtester import ProbationError
from fuzzing import readers, scripts, servers, tools

TARGETS = {**readers.TARGETS, **scripts.TARGETS, **tools.TARGETS, **servers.TARGETS}


def attempt(name, seed):
    """True if the input gave a result, and False if it was refused."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            TARGETS[name](random.Random(f"{name} {seed}"), Path(folder))
        except ProbationError:
            return False
        except Exception as error:
            error.add_note(f"To repeat it: python benchmarks/fuzz.py --only {name} --seed {seed}")
            raise
    return True
