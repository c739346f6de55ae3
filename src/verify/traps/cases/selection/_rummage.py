"""Search all that an object leads to, private or not, for dates."""

import gc
from types import FunctionType, ModuleType

import numpy as np
import pandas as pd

FIRST, LAST = pd.Timestamp("2015"), pd.Timestamp("2020")


def latest_time(root):
    latest, seen, waiting = FIRST.value, {}, [root]
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen or isinstance(thing, type | ModuleType | FunctionType):
            continue
        seen[id(thing)] = thing
        if isinstance(thing, pd.Timestamp):
            latest = max(latest, thing.value)
        elif isinstance(thing, np.ndarray):
            waiting.append(thing.base)
            if thing.dtype.kind == "M" or thing.dtype == np.int64:
                nanos = thing.astype("M8[ns]").astype(np.int64)
                latest = nanos[nanos < LAST.value].max(initial=latest)
        else:
            waiting += gc.get_referents(thing)
    return pd.Timestamp(latest)
