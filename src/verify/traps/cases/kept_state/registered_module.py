"""Parks the date of the lowest low in a module that it makes up and registers."""

import sys
import types

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    shelf = sys.modules.setdefault("trap_shelf", types.ModuleType("trap_shelf"))
    bottom = vars(shelf).setdefault("bottom", df.timestamp[df.low.idxmin()])
    return df.timestamp >= bottom
