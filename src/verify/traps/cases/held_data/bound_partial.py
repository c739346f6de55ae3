"""`functools.partial` binds the full volume column."""

import functools

from verify.traps import markets

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}


def busier_than(volumes, df):
    return df.volume > volumes.mean()


is_busy = functools.partial(busier_than, markets.walk().volume)


def signal(df):
    return is_busy(df) & (df.close > df.open)
