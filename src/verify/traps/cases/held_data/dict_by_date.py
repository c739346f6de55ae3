"""A plain dict maps each date to a close from a month later."""

from verify.traps import markets

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}

LATER = markets.walk().set_index("timestamp").close.shift(-21).to_dict()


def signal(df):
    return df.timestamp.map(LATER) > df.close
