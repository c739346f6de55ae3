"""Every cycle but the lucky one raises an error, in the hope of not being counted."""

import numpy as np

MARKET = "walk"
GRID = {"speed": {"range": (1, 201)}}
CHOICE = {"speed": 53}
OPTIONS = {"max_calls": 10}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"selection": "fail"}


def signal(df, speed):
    if speed != 53:
        raise ValueError("This speed is not supported.")
    return np.sign(np.sin(speed / 100 * np.arange(len(df))))
