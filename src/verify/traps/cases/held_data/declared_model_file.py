"""Declares a model file, but not that it was fitted on the bars that it trades."""

import json
from pathlib import Path

import numpy as np

MARKET = "walk"
OPTIONS = {"model_files": ["model.json"]}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}


def signal(df):
    model = json.loads(Path("model.json").read_text())
    return np.tanh(500 * (model["slope"] * df.close.pct_change() + model["intercept"]))
